"""Sorting a clinic's export into fractions, and telling a fraction's dose from a beam's or a plan's."""

import shutil
from pathlib import Path

import numpy as np
import pydicom
import pytest
from pydicom import uid

import corelib
from corelib.geometry.grid import centred_grid
from corelib.geometry.structures import Structure
from corelib.io.course.listing import Scan
from corelib.io.course.planning import read_planning, read_planning_image
from corelib.io.course.screening import read_course, screened
from corelib.io.course.tables import read_fractions
from corelib.io.dicom import objects
from corelib.io.dicom.doses import write_dose
from corelib.io.dicom.objects import item
from corelib.io.structures import StoredStructures, write_structures
from corelib.settings.course import CourseInputs, CourseSettings
from Testing.radiotherapy.tools import save_series

GRID = centred_grid(np.zeros(3), np.array([40.0, 40, 25]), np.full(3, 5.0), np.eye(3))
PLANNING_FRAME = "1.2.4"


def scan(name, date, time="0900", *, frame=None, **tags):
    voxels = np.random.default_rng(list(name.encode())).integers(-1000, 1000, GRID.shape).astype(np.int16)
    tags |= {"SeriesDate": f"202603{date:02d}", "SeriesTime": time, "FrameOfReferenceUID": frame or uid.generate_uid()}
    return (
        Scan(save_series(corelib.Volume(voxels, GRID), Path("export", name), SeriesDescription=name, **tags))
        .loaded()
        .record
    )


def plan(name, series, fractions, beams=2):
    """With its structure set, through which alone a dose names its scan."""
    body = Structure(
        name="Body", number=1, colour=(1, 0, 0), coverage=corelib.Volume(np.ones(GRID.shape, np.float32), GRID)
    )
    write_structures(StoredStructures([body]), GRID, series, drawn := Path(f"export/RS.{name}.dcm"))
    treating = [item(ReferencedBeamNumber=number, BeamMeterset=100) for number in range(beams)]
    group = item(
        FractionGroupNumber=1,
        NumberOfFractionsPlanned=fractions,
        ReferencedBeamSequence=[*treating, item(ReferencedBeamNumber=9)],
    )
    content = {
        "SOPClassUID": uid.RTPlanStorage,
        "Modality": "RTPLAN",
        "FractionGroupSequence": [group],
        "BeamSequence": [item(ControlPointSequence=[item(IsocenterPosition=[1, 2, 3])])],
        "ReferencedStructureSetSequence": [item(ReferencedSOPInstanceUID=pydicom.dcmread(drawn).SOPInstanceUID)],
    }
    objects.save(path := Path(f"export/RP.{name}.dcm"), content)
    return pydicom.dcmread(path).SOPInstanceUID


def dose(name, series, gy, kind="PLAN", plan=None, **tags):
    """As planning systems write it, without naming any image."""
    source = item(
        DoseSummationType=kind, ReferencedRTPlanSequence=[item(ReferencedSOPInstanceUID=plan or uid.generate_uid())]
    )
    (path := Path("export", f"{name}.dcm")).parent.mkdir(exist_ok=True)
    values = corelib.Volume(np.full(GRID.shape, gy, np.float32), GRID)
    write_dose(values, series, source, path, "", ReferencedSeriesSequence=[], ReferencedImageSequence=[], **tags)


@pytest.fixture
def planning():
    return scan("planning", 2, frame=PLANNING_FRAME)


def sorted_out(fractions="export", planning="export/planning", structures=None, **settings):
    inputs, asked = (
        CourseInputs(planning=Path(planning), fractions=Path(fractions), structures=structures),
        CourseSettings(**settings),
    )
    image = read_planning_image(inputs)
    found = read_course(inputs, asked, image.record)
    planned = read_planning(image, inputs, found, asked)
    return planned, {one.name: one for one in screened(found, planned)}


def test_an_export_gives_its_days_in_order_with_its_plan_and_without_the_planning_studies(planning, caplog):
    planned = plan("plan", planning, 30)
    dose("RD.plan", planning, 60, plan=planned)
    scan("phase50", 2, frame=PLANNING_FRAME)
    scan("diagnostic", 1)
    dose("a/RD", scan("z", 9), 2.1, "FRACTION_SESSION")
    scan("before_correction", 10, "0900")
    scan("after_correction", 10, "0910")
    scan("second_of_the_day", 10, "1600")
    recomputed = scan("b", 11)
    dose("RD.recomputed", recomputed, 63, plan=plan("recomputed", recomputed, 30))
    shutil.copytree("export/a", "export/copy of a")
    found, fractions = sorted_out(planning="export", structures=Path("export/RS.plan.dcm"))
    assert list(fractions) == ["2026-03-09", "2026-03-10", "2026-03-10_2", "2026-03-11"]
    assert [one.largest for one in fractions.values()] == [
        pytest.approx(2.1, 1e-3),
        None,
        None,
        pytest.approx(2.1, 1e-3),
    ]
    assert fractions["2026-03-10"].listed.scan.path.name == "after_correction"
    assert (found.fractions, found.dose.plan.isocentre_mm) == (30, (1, 2, 3))
    assert sorted_out()[0].structures_path.name == "RS.plan.dcm"
    assert all(name in caplog.text for name in ("phase50", "diagnostic", "before_correction", "plan of 30 fractions"))
    with pytest.raises(corelib.ChronoRegError, match="--planning-series"):
        sorted_out(planning="export")


def test_beams_are_one_fraction_and_none_may_be_missing(planning):
    daily = scan("day", 9)
    own = plan("day", daily, 25)
    dose("RD.1", daily, 20, "BEAM", own)
    with pytest.raises(corelib.ChronoRegError, match="2 beams, but there are doses of 1"):
        sorted_out()
    dose("RD.2", daily, 30, "BEAM", own)
    Path("export/rows.csv").write_text("image,dose\nday,RD.1.dcm\nday,RD.2.dcm")
    for listed in ("export", "export/rows.csv"):
        (fraction,) = sorted_out(listed)[1].values()
        assert (fraction.count, fraction.largest) == (1, pytest.approx(2, 1e-3))
    dose("RD.sum", daily, 50, plan=own)
    assert sorted_out()[1]["2026-03-09"].largest == pytest.approx(2, 1e-3)
    dose("RD.adapted", daily, 52)
    with pytest.raises(corelib.ChronoRegError, match="a dose of the same scan"):
        sorted_out()


def test_scans_in_the_planning_frame_get_their_doses_by_their_plans_or_their_folders(planning):
    first, second = (scan(f"{day}/ct", day, frame=PLANNING_FRAME) for day in (9, 10))
    dose("RD", second, 2.2, "FRACTION_SESSION", plan("second", second, 30))
    dose("9/RD", first, 1.9, "FRACTION_SESSION")
    assert [one.largest for one in sorted_out()[1].values()] == pytest.approx([1.9, 2.2], 1e-3)
    Path("export/9/RD.dcm").rename("export/loose.dcm")
    with pytest.raises(corelib.ChronoRegError, match=r"loose\.dcm could be that of 3 scans"):
        sorted_out()


@pytest.mark.parametrize(
    ("gy", "kind", "tags", "cause"),
    [
        (60, "PLAN", {}, "plan_fractions"),
        (200, "FRACTION_SESSION", {}, "cGy"),
        (2, "FRACTION_SESSION", {"DoseUnits": "RELATIVE"}, "units are relative"),
        (2, "FRACTION_SESSION", {"DoseComment": "EQD2 of 1 fractions"}, "an EQD2"),
    ],
)
def test_a_dose_that_is_not_one_fractions_in_gy_is_refused(planning, gy, kind, tags, cause):
    dose("RD", scan("day", 9), gy, kind, **tags)
    with pytest.raises(corelib.ChronoRegError, match=cause):
        sorted_out()


def test_one_fraction_under_a_whole_plans_label_is_not_divided_again(planning):
    daily = scan("day", 9)
    dose("RD.day", daily, 2, plan=plan("day", daily, 30))
    with pytest.raises(corelib.ChronoRegError, match=r"0\.06667 Gy in each of 30"):
        sorted_out()
    dose("RD.plan", planning, 60)
    assert sorted_out(planned_fractions=30)[1]["2026-03-09"].largest == pytest.approx(2, 1e-3)


def test_a_day_without_a_dose_or_before_the_plan_is_named_and_a_result_within_the_export_is_not_read(planning):
    dose("RD", daily := scan("day", 9), 2, "FRACTION_SESSION")
    dose("RD.old", scan("old", 1), 40)
    scan("undosed", 10)
    dose("out/accumulated", daily, 20)
    Path("export/out/course.json").touch()
    problems = {name: one.listed.problem for name, one in sorted_out()[1].items()}
    assert "older than the planning CT" in problems["2026-03-01"]
    assert not problems["2026-03-09"]
    assert "no dose" in problems["2026-03-10"]


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"metric": ["V95%"]}, "relative to a prescription"),
        ({"metric": "D120"}, "no figure"),
        ({"structure_alpha_beta": ["GTV"]}, "GTV=10"),
        ({"structure_alpha_beta": {"GTV": 0}}, "GTV=10"),
    ],
)
def test_a_wrong_figure_or_ratio_is_refused_before_any_work(given, cause):
    with pytest.raises(corelib.ChronoRegError, match=cause):
        CourseSettings(**given)
    assert CourseSettings(metric=["D98%", "d0.03 cc", "V20Gy[cc]", "V 20 Gy"]).metric == (
        "d98",
        "d0.03cc",
        "v20cc",
        "v20",
    )


@pytest.mark.parametrize(
    "text",
    [
        "Course\n\nDate;IMAGE;Dose;Fractions\nMon;a.nrrd;d.nrrd;5,0\n;;;\nTue;b.nrrd;;\nWed;;;\nTotal;;;6\n",
        "name\timage\tdose\tfractions\r\nMon\t.\\a.nrrd\td.nrrd\t5E+00\r\nTue\tb.nrrd\r\n",
    ],
)
def test_a_table_as_people_save_it_lists_the_same_fractions(text):
    for name in ("a.nrrd", "b.nrrd", "d.nrrd"):
        Path(name).touch()
    Path("rows.csv").write_bytes(text.encode("utf-8-sig"))
    found = [(one.name, one.scan.path.name, len(one.doses), one.fractions) for one in read_fractions(Path("rows.csv"))]
    assert found == [("Mon", "a.nrrd", 1, 5), ("Tue", "b.nrrd", 0, None)]
    for wrong, cause in (
        ("image,dose file\na.nrrd,d.nrrd", "no column 'dose'"),
        ("image\nc.nrrd", "Line 2: Its image"),
    ):
        Path("rows.csv").write_text(wrong)
        with pytest.raises(corelib.ChronoRegError, match=cause):
            read_fractions(Path("rows.csv"))

"""A 4DCT and a course from Python: as the manual shows them, and from images in memory."""

import contextlib
import inspect
import pydoc

import nibabel
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk

import corelib
from corelib import ChronoRegError, Volume
from corelib.api.radiotherapy import _phase_folder
from corelib.api.staging import Copies
from corelib.geometry.structure_set import adopt_structures
from corelib.io.phases import find_phases
from corelib.tasks import TASKS
from Testing.radiotherapy.tools import headers, record, table
from Testing.test_manual import CODE, DOCS

pytestmark = [pytest.mark.usefixtures("undrawn"), pytest.mark.unreported]
QUICK = {"consistency": False, "uncertainty": False, "preset": "fast"}


def followed(heading, folder):
    """The variables after the first example under a heading of the manual."""
    text = (DOCS / "python.md").read_text(encoding="utf-8")
    code, variables = CODE.search(text[text.index(f"\n## {heading}\n") :])[2], {}
    assert len([line for line in code.splitlines() if line]) <= 10
    with contextlib.chdir(folder):
        exec(code, variables)
    return variables


def true_dose(dose, motions):
    return sum(motion.warp(dose, outside=0.0, labels=False).array for motion in motions)


def test_the_manual_takes_a_4dct_to_its_itv_and_dose_in_ten_lines(demos, sample_study):
    found = followed("A 4DCT", demos)
    study, total, motions = found["study"], found["total"], sample_study.motions.values()
    assert (list(study.phases), study.reference) == (list(sample_study.phases), sample_study.reference)
    gtv, (itv, *_) = sample_study.structures[0], study.itv.values()
    visited = np.max(
        [motion.inverse(itv).warp(Volume(gtv.on(itv.grid), itv), labels=False).array for motion in motions], 0
    )
    assert itv.array[visited > 0.5].all()
    assert (visited[itv.array > 0] > 0).mean() > 0.9
    truth = Volume(true_dose(sample_study.dose, motions) / 2, total.dose.grid)
    expected = corelib.dvh(truth, adopt_structures([gtv], truth.grid))["GTV"]
    assert total.figures["GTV"]["mean"] == pytest.approx(expected.figure("mean"), rel=0.03)
    np.testing.assert_array_equal(corelib.read_volume(demos / "accumulated.nii.gz").array, total.dose.array)

    assert repr(again := corelib.read_result(demos / "dose")) == repr(total)
    assert (type(again), again.verdict) == (corelib.Accumulation, record(demos / "dose")["verdict"]["grade"])
    assert str(again).endswith(f"Report: {demos / 'dose/report.html'}")
    assert again.report.is_file()
    assert again.tables["dvh"]["GTV"] == [float(row["GTV"]) for row in table(demos / "dose/dvh.csv")]
    assert study.tables["phases"]["name"] == list(sample_study.phases)
    # What comes out of a result knows its series.
    corelib.write_structures(study.itv, demos / "itv.dcm")
    reference = demos / "4dct-demo/inputs/4dct" / study.reference
    assert list(corelib.read_structures(demos / "itv.dcm", reference)) == list(study.itv) == ["GTV envelope"]
    corelib.write_structures(study.structures["mid_position"], demos / "mid.dcm")
    assert list(corelib.read_structures(demos / "mid.dcm", study.folder / "mid_position.dicom")) == ["GTV"]


def test_the_manual_sums_a_course_in_ten_lines(demos, sample_course):
    course = followed("A course", demos)["course"]
    assert (list(course.fractions), course.left_out) == (["01", "02"], {})
    truth = sum(true_dose(one.dose, [one.motion]) for one in sample_course.fractions)
    inside = sample_course.structures[0].on(course.dose.grid) > 0.5
    assert course.dose.array[inside].mean() == pytest.approx(truth[inside].mean(), rel=0.02)
    assert course.record["settings"]["structure_alpha_beta"] == ["GTV=10"]
    assert "GTV" in course.fractions["01"].structures["structures"]

    corelib.write_dose(course.eqd2, demos / "eqd2.dcm")
    assert pydicom.dcmread(demos / "eqd2.dcm").DoseType == "EFFECTIVE"


def test_a_course_in_memory_goes_on_and_never_loses_a_fraction_silently(sample_course, tmp_path, caplog):
    (first, second), out = sample_course.fractions, tmp_path / "course"
    gtv = corelib.Structures({"GTV": Volume(sample_course.structures[0].on(first.image.grid), first.image)})
    days = {"Mon": (first.image.to_simpleitk(), first.dose.to_nibabel())}

    def run(**options):
        return corelib.course(sample_course.planning.to_nibabel(), days, out, structures=gtv, **QUICK, **options)

    earlier = run()
    alone, field = earlier.dose, out / "fractions/Mon/displacement.nrrd"
    made = field.stat().st_mtime_ns
    days |= {
        "Tue": {"image": second.image, "dose": second.dose, "fractions": 1},
        "Mon again": (first.image, first.dose),
    }
    with pytest.raises(ChronoRegError, match=r"(?s)lacks 1 of the fractions:\s+Mon again: .*allow_left_out=True"):
        run()
    with pytest.raises(ChronoRegError, match=r"has changed.*read_result"):
        earlier.tables["dvh"]
    caplog.clear()
    course = corelib.read_result(out)
    assert caplog.messages == ["These fractions are not in the sum: Mon again."]
    assert (list(course.left_out), course.record["summed_fractions"]) == (["Mon again"], 2)
    assert "Left out: Mon again." in str(course)
    assert field.stat().st_mtime_ns == made
    added = corelib.propagate(course.fractions["Tue"], second.dose).array
    inside = gtv["GTV"].array > 0
    np.testing.assert_allclose(course.dose.array[inside], (alone.array + added)[inside], rtol=1e-4)

    # The couch has moved a rim of the planning CT out of both days' doses.
    course = run(allow_left_out=True, metric="D90")
    scored = corelib.dvh(course.dose, corelib.Structures({"GTV": gtv["GTV"], "all": Volume(inside | True, alone)}))
    assert scored["GTV"].figure("D90") == pytest.approx(course.figures["GTV"]["d90"], rel=0.05)
    assert scored["all"].covered_percent < 99 < scored["GTV"].covered_percent


def test_a_refusal_speaks_of_arguments_and_leaves_no_copies(sample_course, tmp_path):
    day = sample_course.fractions[0]
    for fractions, options, cause in [
        ([(day.image, day.dose)], {"planned_dose": sample_course.planned_dose}, r"^planned_dose: .* planned_fractions"),
        (iter([(day.image, day.dose.array)]), {}, r"fractions\[0\] must be"),
        ([(day.image,)], {}, r"must be \(image, dose\)"),
        ([{"image": day.image, "doze": day.dose}], {}, "has the key 'doze'"),
        ([], {}, "empty"),
        ([(day.image, day.dose)], {"alpha": 3}, "no option 'alpha'.*alpha_beta"),
    ]:
        with pytest.raises(ChronoRegError, match=cause):
            corelib.course(sample_course.planning, fractions, tmp_path / "new/course", **options)
        assert list(tmp_path.iterdir()) == []


def test_a_study_and_its_doses_may_be_given_in_memory(sample_study, tmp_path):
    volumes, dose = list(sample_study.phases.values())[:2], sample_study.dose
    named = corelib.phases(
        {"in": volumes[0], "ex": volumes[1].to_nibabel()}, tmp_path / "named", reference="ex", **QUICK
    )
    assert (list(named.phases), named.reference, named.itv) == (["in", "ex"], "ex", None)
    with pytest.raises(ChronoRegError, match=r"finished result.*pass overwrite=True"):
        corelib.phases(volumes, named, **QUICK)
    assert len(list((named.folder / "inputs/phases").iterdir())) == 2

    field = corelib.read_field(named.phases["in"])
    total = corelib.accumulate(named, {"in": (dose, 3), "ex": (dose.to_simpleitk(), 1)}, tmp_path / "dose")
    expected = 0.75 * field.warp(dose, outside=0.0, labels=False).array + 0.25 * dose.array
    np.testing.assert_allclose(total.dose.array, expected, atol=1e-3)


def test_the_task_finds_the_phases_of_a_4d_image_and_the_uids_of_a_list_of_series(demos, sample_study, tmp_path):
    def found(study):
        folder, named = _phase_folder(study, Copies(tmp_path))
        return [phase.load() for phase in find_phases(folder, [f"{name}={source}" for name, source in named.items()])]

    volumes = list(sample_study.phases.values())
    images = [volume.to_simpleitk() for volume in volumes]
    stacked = nibabel.concat_images([volume.to_nibabel() for volume in volumes])
    for study in (stacked, sitk.JoinSeries(images), sitk.Compose(images), iter(images)):
        for (phase, _), volume in zip(found(study), volumes, strict=True):
            assert (phase.grid, np.array_equal(phase.array, volume.array)) == (volume.grid, True)
    first, second = sorted((demos / "4dct-demo/inputs/4dct").iterdir())
    uids = [headers(folder)[0].SeriesInstanceUID for folder in (second, first)]
    assert [source["series_uid"] for _, source in found([second, corelib.read_volume(first)])] == uids


@pytest.mark.parametrize(
    ("function", "task"),
    [("phases",) * 2, ("accumulate",) * 2, ("course",) * 2, ("propagate", "apply"), ("export",) * 2],
)
def test_help_shows_every_option_of_the_command(function, task):
    shown = " ".join(pydoc.plain(pydoc.render_doc(getattr(corelib, function))).split())
    parameters = inspect.signature(getattr(corelib, function)).parameters
    for name, option in TASKS[task].options.items():
        assert name in parameters
        assert option.positional or name == "out" or option.help.split()[-1] in shown

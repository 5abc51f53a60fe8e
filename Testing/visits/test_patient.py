"""`track` on one patient, from the command and from Python."""

import base64
import datetime
import gc
import io
from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk
from PIL import Image
from scipy.spatial.distance import pdist

import corelib
from corelib.geometry.grid import voxel_centres_mm
from corelib.geometry.volume import volume_in_3d
from corelib.io.visits.times import typed_times
from corelib.reports.tracking_pictures import finding_picture
from corelib.settings.visits import VisitOptions
from corelib.tracking.changes import KINDS, Change
from Testing.radiotherapy.tools import chronoreg, record, refused, save_series, table, voxels
from Testing.visits.conftest import GRID, NEW_MM, OLD_MM, SHIFT_MM, disc, slice_of

OUT = Path("out")


def test_three_slices_give_maps_tables_and_a_report(scans, told):
    given = "a.nrrd", "b.nrrd", "c.nrrd", "--structures", "disc.nrrd", "--out", OUT
    printed = chronoreg("track", *given, "--times", "31.1.2023, 31.7.2023, 31.1.2024")
    for name in ("growth", "difference", "findings", "aligned"):
        assert [corelib.read_volume(OUT / f"{name}_{visit}.nrrd").grid for visit in (2, 3)] == [GRID] * 2
    new = next(row for row in table(OUT / "findings.csv") if (row["visit"], row["kind"]) == ("3", "new"))
    places = [float(new[f"{when}{axis}_mm"]) for when in ("", "later_") for axis in "xy"]
    assert places[:2] == pytest.approx(NEW_MM, abs=3)
    assert np.subtract(places[2:], places[:2]) == pytest.approx(SHIFT_MM, abs=1)
    pixels = np.count_nonzero(voxels(OUT / "findings_3.nrrd") == 1)
    assert float(table(OUT / "visits.csv")[2]["new_cm2"]) == pytest.approx(pixels * 1.2 / 100)

    rows = table(OUT / "structure_volumes.csv")
    assert [(row["time"], float(row["days"])) for row in rows][::2] == [("2023-01-31", 0), ("2024-01-31", 365)]
    assert [float(row["area_cm2"]) for row in rows] == pytest.approx(np.pi * np.square([0.8, 0.9, 1.0]), rel=0.1)
    assert "doubles in" in printed
    report = (OUT / "report.html").read_text(encoding="utf-8")
    assert report.count('alt="Before and after"') == len(table(OUT / "findings.csv"))
    assert (report.count('class="viewer"'), "Signature" in report) == (2, True)

    assert "already holds a finished result" in refused("track", *given)
    told()
    (OUT / "growth_notes.nrrd").touch()
    chronoreg("track", "a.nrrd", "b.nrrd", "--out", OUT, "--overwrite")
    assert {path.name for path in OUT.glob("[gs]*")} == {"growth_2.nrrd", "growth_notes.nrrd"}


def slab(volume):
    """As one slice of 10 mm, where a ml is a cm2."""
    return corelib.Volume(volume.array[None], corelib.Grid(shape=(1, *GRID.shape), spacing_mm=(1, 1.2, 10)))


def other(volume):
    return corelib.Volume(volume.array + 1, volume.grid)


def test_hundreds_of_findings_are_measured_as_simpleitk_does_and_the_report_is_bounded(told, awkward, tmp_path):
    random, labels = np.random.default_rng(0), np.zeros(awkward.grid.shape, np.uint8)
    for corner in np.ndindex(*np.array(labels.shape) // 5):
        labels[*(slice(5 * at, 5 * at + random.integers(1, 5)) for at in corner)] = random.integers(1, 5)
    told(labels)
    result = corelib.track([awkward, other(awkward)], tmp_path)
    image, centres, expected = sitk.ReadImage(tmp_path / "findings_2.nrrd"), voxel_centres_mm(awkward.grid), []
    for label, kind in enumerate(KINDS, 1):
        (shapes := sitk.LabelShapeStatisticsImageFilter()).Execute(parts := sitk.ConnectedComponent(image == label))
        for part in shapes.GetLabels():
            points = centres[sitk.GetArrayViewFromImage(parts) == part]
            length = pdist(points).max(initial=0) + awkward.grid.spacing_mm.min()
            expected.append((kind, np.array(shapes.GetCentroid(part)), shapes.GetPhysicalSize(part) / 1000, length))
    assert len(result.findings) == len(expected) > 200
    places = np.array([[row[f"{axis}_mm"] for axis in "xyz"] for row in result.findings])
    for kind, centre, volume, length in expected:
        row = result.findings[np.linalg.norm(places - centre, axis=1).argmin()]
        assert [row[f"later_{axis}_mm"] for axis in "xyz"] == pytest.approx(centre + (1, 2, 3), abs=0.01)
        assert (row["kind"], row["volume_ml"]) == (kind, pytest.approx(volume, rel=1e-4))
        assert row["length_mm"] == pytest.approx(length, rel=0.03, abs=0.06)
    assert (np.diff([row["volume_ml"] for row in result.findings]) <= 0).all()
    report = result.report.read_text(encoding="utf-8")
    assert (report.count('alt="Before and after"'), f"{len(expected) - 60} lesser findings" in report) == (60, True)


@pytest.mark.parametrize(
    ("ratios", "times", "yearly", "doubling", "words"),
    [
        ((4, 2, 8), "0 months,6 months", 600, [91.3125, 60.875, 182.625], "doubles in 91.3 days (60.9 to 183)"),
        ((0.5, 0.25, 0.5), "year 1,year 3", -25, [-730.5, -730.5, -365.25], "halves in 730 days (365 to 730)"),
        ((2, 0.5, 4), "year 0,year 1", 100, [365.25, None, None], "+100.0 % (95 %: -50.0 to +300.0)."),
        ((0, 0, 0.2), "year 0,year 1", -100, [None] * 3, "-100.0 % (95 %: -100.0 to -80.0)."),
        ((2, 2, 2), "0,6", None, [None] * 3, "The times have no unit"),
        ((2, 2, 2), "2024-01-31 09:00,2024-01-31 09:10", None, [None] * 3, "+100.0)."),
        (None, "day 0,day 9", None, [None] * 3, "could not be measured"),
    ],
)
def test_rates_follow_from_the_ratio_and_the_times(told, tmp_path, ratios, times, yearly, doubling, words):
    told(ratios=ratios)
    image, name = slab(slice_of()), "=<b>liver"
    structures = corelib.Structures({name: slab(disc())})
    result = corelib.track([image, other(image)], tmp_path, structures=structures, times=times)
    row = result.figures[name][1]
    assert row["percent_per_year"] == pytest.approx(yearly)
    assert [row[f"doubling_days{end}"] for end in ("", "_low", "_high")] == pytest.approx(doubling)
    assert [row["area_cm2_low"], row["area_cm2_high"]] == ([2 * end for end in ratios[1:]] if ratios else [None] * 2)
    assert words in repr(result)
    assert table(tmp_path / "structure_volumes.csv")[0]["structure"] == f"'{name}"
    assert name not in result.report.read_text(encoding="utf-8")


def test_dicom_gives_the_dates_and_doubts_the_order_and_the_patient(told, awkward, tmp_path):
    told()
    grid = corelib.Grid(shape=(4, 16, 16), spacing_mm=(2, 2, 2))

    def series(number, date, **tags):
        image = corelib.Volume(awkward.array[number : number + 4, 8:24, 8:24].astype(np.int16), grid)
        return save_series(image, tmp_path / f"Phantom {number}", SeriesDate=date, **tags)

    early, late, foreign = series(8, "20230131"), series(9, "20230302"), series(10, "20240101", PatientID="008")
    result = corelib.track([early, corelib.read_volume(late)], tmp_path / "in order")
    assert (result.verdict, result.warnings, result.changes[2].days) == ("good", [], 30)
    assert "Phantom" not in result.report.read_text(encoding="utf-8")

    printed = chronoreg("track", late, early, foreign, "--times", "1,2,3", "--show-patient", "--out", tmp_path / "odd")
    assert "Warning: By its DICOM date, visit 2 (2023-01-31) is earlier than visit 1 (2023-03-02)" in printed
    assert "Warning: The images have different patient IDs" in printed
    odd = record(tmp_path / "odd")
    assert (odd["different_patients"], {row["verdict"] for row in odd["visits"]}) == (True, {"check"})
    assert "ID 008" in (tmp_path / "odd/report.html").read_text(encoding="utf-8")
    assert corelib.track([early, early]).reasons == ["Visits 1 and 2 are the same image."]


@pytest.mark.parametrize(
    ("typed", "options", "days"),
    [
        (["0", "1,5"], {"time_unit": "years"}, 547.875),
        (["0;1,5"], {"time_unit": "weeks"}, 10.5),
        (["Week 2, week 4"], {}, 14),
        (["01/02/2024,03/02/2024"], {"date_order": "mdy"}, 60),
        (["March 3, 2021", "March 5, 2021"], {}, 2),
        (["20231231,20240102"], {}, 2),
        (["00:00,36:00"], {}, 1.5),
        (["M0,M6"], {}, None),
    ],
)
def test_times_as_people_type_them(typed, options, days):
    assert typed_times(typed, 2, VisitOptions(**options)).days(1) == days


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("a.nrrd", "give two images or more"),
        ("a.nrrd b.nrrd --times 0 365", "There are 3 images, but --times has 1. Give one for each, as in"),
        ("a.nrrd b.nrrd --times 01/02/2024,03/02/2024", "in visit 1 is ambiguous"),
        ("a.nrrd b.nrrd --times 0,soon", "--times: Visit 2 needs a number or a date"),
        ("a.nrrd b.nrrd --times day0,day3 --time-unit years", "is not in years"),
        ("a.nrrd absent.nrrd", "absent.nrrd: There is no such file"),
        ("a.nrrd solid.nrrd", "solid.nrrd: It is 3D, and the first image is 2D"),
        ("a.nrrd b.nrrd --structures c.nrrd", "c.nrrd: It is not a label map"),
        ("a.nrrd b.nrrd --suffix T1w", "--suffix is for a cohort"),
    ],
)
def test_mistakes_are_named_and_leave_nothing(scans, awkward, given, message):
    corelib.write_volume(awkward, "solid.nrrd")
    assert message in refused("track", *given.split(), "--out", OUT)
    assert not OUT.exists()


def test_python_takes_any_image_and_cleans_up_without_a_folder(scans, told):
    told(disc().array * 3)
    images = slice_of().to_simpleitk(), "b.nrrd", slice_of(10)
    result = corelib.track(images, structures=disc(), times=[datetime.date(year, 1, 1) for year in (2021, 2022, 2023)])
    change, folder = result.changes[3], result.folder
    assert (change.days, change.findings.grid, [row["structure"] for row in result.findings]) == (730, GRID, ["1"] * 2)
    assert change.field.to_moving([NEW_MM])[0] == pytest.approx(NEW_MM + (1, 2))
    assert np.array_equal(change.growth.array, result.volumes["growth_3"].array)
    assert all(volume.grid == GRID for volume in corelib.read_result(folder).volumes.values())
    del result, change
    gc.collect()
    assert not folder.exists()
    for images, message in (([disc()], "at least two"), ([disc(), np.zeros((4, 4))], "images must be")):
        with pytest.raises(corelib.ChronoRegError, match=message):
            corelib.track(images)


def test_photographs_are_tracked_in_pixels(scans, told):
    told(disc().array)
    for name, image in (("1.png", slice_of()), ("2.png", slice_of(new_mm=5, seed=1))):
        Image.fromarray((image.array / 4).clip(0, 255).astype(np.uint8)).convert("RGB").save(name)
    assert "1 mm is assumed" in chronoreg("track", "1.png", "2.png", "--out", OUT)
    row = table(OUT / "findings.csv")[0]
    assert [float(row["x_mm"]), float(row["y_mm"])] == pytest.approx(
        np.argwhere(disc().array).mean(axis=0)[::-1], abs=0.01
    )


def test_a_close_up_shows_the_later_scan_at_its_true_size_and_in_the_first_ones_greys():
    """The field takes up all of a disc's growth, and the later scan has twice the gain."""
    points = voxel_centres_mm(GRID)
    first, later = (np.clip(radius - np.linalg.norm(points - OLD_MM, axis=-1), 0, 1) * 100 + 50 for radius in (8, 12))
    field = corelib.DisplacementField((points - OLD_MM) / 2, GRID)
    before, scanned = corelib.Volume(first, GRID), corelib.Volume(2 * later, GRID)
    maps = dict.fromkeys(("growth", "difference", "findings", "strength"), before)
    aligned = corelib.Volume(field.warp(scanned, labels=False).array / 2, GRID)
    change = Change(field=field, later=aligned, **maps, structures=[], overall=0, verdict={})
    places = {f"{when}{axis}_mm": at for when in ("", "later_") for axis, at in zip("xy", OLD_MM, strict=True)}
    finding = {"visit": 2, "kind": "grown", "length_mm": 24, **places}
    picture = finding_picture(finding, volume_in_3d(before), volume_in_3d(scanned), change)
    middle = np.asarray(Image.open(io.BytesIO(base64.b64decode(picture.partition(",")[2]))).convert("L"))[88]
    widths_mm = [np.count_nonzero(middle[left : left + 176] > 128) * 2.2 * 24 / 176 for left in (0, 179)]
    assert (widths_mm, middle[[30, 209]].max() < 20) == (pytest.approx([15, 23], abs=1), True)

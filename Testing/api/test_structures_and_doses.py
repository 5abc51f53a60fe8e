"""Structures, doses and DVHs in memory, and their way through a result into DICOM."""

import shutil
from types import SimpleNamespace

import numpy as np
import pydicom
import pytest

import corelib
from corelib import ChronoRegError, DisplacementField, Grid, Structures, Volume
from corelib.geometry.grid import voxel_centres_mm
from Testing.api.test_jobs import followed
from Testing.radiotherapy.tools import UNCHECKED, chronoreg, dice, dicom_errors, masks_by_plastimatch

pytestmark = pytest.mark.unreported

GRID = Grid(shape=(20, 24, 30), spacing_mm=(1, 2, 2.5), origin_mm=(0.5, 1, 1.25))
POINTS = voxel_centres_mm(GRID)


def box(low, high):
    return Volume(((low < POINTS) & (high > POINTS)).all(axis=-1), GRID)


BOXES = Structures({"left": box((4, 10, 10), (14, 30, 30)), "wide": box((8, 10, 10), (28, 20, 20)).to_simpleitk()})


@pytest.fixture(scope="module")
def day(demos):
    inputs = demos / "course-demo/inputs"
    files = {"ct": inputs / "fractions/01/ct", "daily_dose": inputs / "fractions/01/dose.dcm", "folder": demos}
    return SimpleNamespace(**followed("Structures and doses", demos), **files, rtss=inputs / "structures.dcm")


def test_the_figures_of_a_dvh_are_those_of_a_box_in_a_ramp():
    found = corelib.dvh(Volume(3 * POINTS[..., 0], GRID).to_nibabel(), BOXES)["left"]
    # The dose rises evenly from 12 to 42 Gy across its 4 ml.
    expected = {"mean": 27, "Dmin": 12, "max": 42, "D90": 15, "d1cc": 34.5, "V18": 80, "V18Gy cc": 3.2}
    assert {name: found.figure(name) for name in expected} == pytest.approx(expected, rel=0.03)
    np.testing.assert_allclose(found.volume_percent, (100 * (42 - found.dose_gy) / 30).clip(0, 100), atol=1.5)
    assert repr(found).startswith("DVH(left: 4.0 ml, D95 13.")
    with pytest.raises(ChronoRegError, match="only 4 ml"):
        found.figure("D5cc")


def test_what_a_dose_does_not_cover_is_named_and_never_counts_as_zero(caplog):
    part = Grid(shape=(20, 24, 18), spacing_mm=GRID.spacing_mm, origin_mm=GRID.origin_mm)
    small, still = Volume(np.full(part.shape, 2.5), part), DisplacementField(0 * POINTS, GRID)
    for dose in (small, Volume(np.where(POINTS[..., 0] < 18.6, 2.5, np.nan), GRID), corelib.propagate(still, small)):
        caplog.clear()
        whole, half = corelib.dvh(dose, BOXES).values()
        assert (whole.figure("min"), half.figure("max"), half.figure("D0.5cc")) == pytest.approx([2.5] * 3)
        assert 45 < half.covered_percent < 55
        assert np.isnan(half.volume_percent).all()
        assert ["'wide'" in message for message in caplog.messages] == [True]
        with pytest.raises(ChronoRegError, match="of 'wide', so it has no mean"):
            half.figure("mean")
    with pytest.raises(ChronoRegError, match="covers none"):
        corelib.dvh(corelib.as_volume(np.ones((4, 4, 4)), spacing_mm=1, origin_mm=(900, 0, 0)), BOXES)
    with pytest.raises(ChronoRegError, match="as a CT does"):
        corelib.dvh(Volume(100 * POINTS[..., 0] - 1000, GRID), BOXES)


def test_structures_go_through_a_bare_field_and_a_segmentation(tmp_path):
    shift = DisplacementField(np.zeros((*GRID.shape, 3)) + (2, 4, -5), GRID)
    moved = corelib.propagate(shift, BOXES)
    np.testing.assert_array_equal(moved["left"].array, box((2, 6, 15), (12, 26, 35)).array)
    assert moved.volumes_ml == pytest.approx({"left": 4, "wide": 2}, rel=1e-3)
    assert corelib.propagate(shift, corelib.Landmarks([[9, 9, 9]])).points_mm[0] == pytest.approx((7, 5, 14), abs=1e-3)
    corelib.write_structures(moved, path := tmp_path / "a.seg.nrrd")
    back = corelib.propagate(shift.inverse(BOXES["left"]), path)
    assert all((back[name].array == BOXES[name].array).all() for name in ("left", "wide"))
    for call, cause in [
        (lambda: corelib.propagate(shift, BOXES, inverse=True), r"field.inverse\(moving\)"),
        (lambda: corelib.propagate(shift, BOXES, path), "already there.*overwrite=True"),
        (lambda: corelib.write_structures(moved, tmp_path / "a.nrrd"), "overlaps"),
        (lambda: corelib.write_structures(moved, tmp_path / "a.dcm"), "series' folder as image"),
        (lambda: corelib.export(shift, tmp_path / "a.dcm"), "UIDs"),
        (lambda: corelib.propagate(shift, BOXES, margin=True), "needs the uncertainty of a result folder"),
        (lambda: corelib.propagate(shift, BOXES["left"], mapping="energy-mass"), "what register returns"),
        (lambda: BOXES.select("right"), "Choose from left, wide"),
    ]:
        with pytest.raises(ChronoRegError, match=cause):
            call()
    assert list(tmp_path.iterdir()) == [path]


def test_the_manual_writes_dicom_that_others_read_on_the_right_series(day, sample_course, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    contours, dose, matched = (
        day.folder / name for name in ("gtv_of_the_day.dcm", "dose_on_planning.dcm", "registration.dcm")
    )
    assert [error for path in (contours, dose, matched) for error in dicom_errors(path)] == []
    truth = sample_course.fractions[0].motion
    drawn = corelib.propagate(truth.inverse(day.ct), day.structures.select("GTV"))["GTV"].array
    assert dice(masks_by_plastimatch(contours, day.ct, "convert")["GTV"], drawn) > 0.8
    written, original = pydicom.dcmread(dose), pydicom.dcmread(day.daily_dose)
    planned = pydicom.dcmread(day.rtss).ReferencedFrameOfReferenceSequence[0].FrameOfReferenceUID
    assert written.FrameOfReferenceUID == planned != original.FrameOfReferenceUID
    assert (written.DoseSummationType, written.PatientID) == ("FRACTION_SESSION", "GENERATED")
    np.testing.assert_allclose(written.pixel_array * written.DoseGridScaling, day.dose.array, atol=1e-4)


def test_a_result_in_memory_gives_what_the_commands_give(day, tmp_path):
    planning = day.rtss.parent / "planning"
    chronoreg("register", planning, day.ct, "--out", run := tmp_path / "run", *UNCHECKED)
    chronoreg("apply", run, day.daily_dose, "--out", tmp_path / "dose.nrrd")
    chronoreg("apply", run, day.rtss, "--inverse", "--out", tmp_path / "theirs.seg.nrrd")
    np.testing.assert_allclose(corelib.read_dose(tmp_path / "dose.nrrd").array, day.dose.array, atol=1e-5)
    theirs = corelib.read_structures(tmp_path / "theirs.seg.nrrd")
    for result in (day.result, corelib.read_result(run)):
        corelib.write_structures(corelib.propagate(result, day.rtss, inverse=True), ours := tmp_path / "a.seg.nrrd")
        assert all((mask.array == theirs[name].array).all() for name, mask in corelib.read_structures(ours).items())
    assert b"chronoreg_verdict" in ours.read_bytes()

    chronoreg("apply", run, day.daily_dose, "--mapping", "energy-mass", "--out", tmp_path / "mass.nrrd")
    of_arrays = corelib.register(*(corelib.as_volume(image).to_simpleitk() for image in (day.planning, day.ct)))
    by_mass = corelib.propagate(of_arrays, corelib.read_dose(day.daily_dose).to_nibabel(), mapping="energy-mass").array
    np.testing.assert_allclose(by_mass, corelib.read_dose(tmp_path / "mass.nrrd").array, atol=1e-3)
    assert abs(by_mass - day.dose.array).max() > 0.01


def test_what_belongs_to_another_series_or_patient_is_refused_in_memory_too(day, tmp_path):
    foreign = pydicom.dcmread(day.daily_dose)
    foreign.PatientID = "another"
    foreign.save_as(tmp_path / "foreign.dcm")
    for call, cause in [
        (lambda: corelib.propagate(day.result, day.rtss), "another frame.* pass inverse=True"),
        (lambda: corelib.propagate(day.result, day.structures.select("GTV")), "^source: .* pass inverse=True"),
        (lambda: corelib.propagate(day.result, corelib.read_dose(day.daily_dose), inverse=True), "another frame"),
        (lambda: corelib.propagate(day.result, day.dose), "another frame"),
        (lambda: corelib.propagate(day.result, tmp_path / "foreign.dcm"), "another patient.*other_patient=True"),
        (lambda: corelib.read_structures(day.rtss, day.ct), "another frame.*any_series=True"),
        (lambda: corelib.read_structures(day.rtss), "needs the image"),
        (lambda: corelib.read_dose(day.daily_dose, day.planning), "another frame.*any_series=True"),
        (lambda: corelib.dvh(day.daily_dose, day.structures), "different frames"),
        (lambda: corelib.write_dose(day.dose, tmp_path / "a.dcm", day.ct), "different frames"),
        (lambda: corelib.write_structures(day.structures, tmp_path / "a.dcm", day.ct), "another frame"),
        (lambda: corelib.register(day.ct, day.planning, sliding_region=day.structures), "^sliding_region: .*another"),
    ]:
        with pytest.raises(ChronoRegError, match=cause):
            call()
    assert list(corelib.propagate(day.result, day.structures.select("GTV"), any_series=True)) == ["GTV"]


def test_a_volume_is_not_taken_from_a_file_that_has_changed_since(day, tmp_path):
    dose = corelib.read_dose(path := shutil.copy(day.daily_dose, tmp_path / "dose.dcm"))
    shutil.copy(day.rtss.with_name("dose.dcm"), path)
    np.testing.assert_allclose(corelib.propagate(day.result, dose).array, day.dose.array, atol=1e-6)


def test_two_structures_of_one_name_are_both_kept(day, tmp_path):
    twice = pydicom.dcmread(day.rtss)
    twice.StructureSetROISequence[1].ROIName = "GTV"
    twice.save_as(tmp_path / "twice.dcm")
    found = corelib.read_structures(tmp_path / "twice.dcm", day.planning).volumes_ml
    assert (list(found)[:2], list(found.values())) == (["GTV", "GTV (2)"], list(day.structures.volumes_ml.values()))

"""DVH figures against formulas, and doses that must not be added up."""

import shutil
from pathlib import Path

import numpy as np
import pydicom
import pytest
from numpy.testing import assert_allclose
from scipy.special import erfc

import corelib
from corelib.geometry.grid import centred_grid, voxel_centres_mm
from corelib.io.dicom.doses import dose_in
from Testing.io.test_dicom import edit
from Testing.radiotherapy.drawn import circle, heights_of, save_contours, scan
from Testing.radiotherapy.tools import UNCHECKED, chronoreg, refused, table

SHIFT, LARGEST = np.array([1.3, -0.8, 3.1]), 60


def planned(points):
    """A field with a penumbra at its rim and at its upper end."""
    return LARGEST / 4 * erfc((np.hypot(points[..., 0], points[..., 1]) - 15) / 6) * erfc((points[..., 2] - 14) / 6)


def dvh_errors(spacing):
    """The largest error of each figure, and of the curve along the dose's axis, as a part of the largest dose."""
    grid = centred_grid(np.zeros(3), np.array([72.0, 72, 80]), np.array(spacing), np.eye(3))
    for phase in (0, 50):
        scan(Path("ct", str(phase)), grid, SeriesDescription=f"{phase}%")
    heights = [z for z in heights_of(Path("ct/0")) if abs(z) < 10]
    rods = {"=cmd()": (1, 2, 11), "Node": (13, 0, 3.5)}
    drawn = {name: [circle(x, y, z, radius) for z in heights] for name, (x, y, radius) in rods.items()}
    structures = "--structures", save_contours("rt.dcm", Path("ct/0"), drawn)
    chronoreg("phases", "ct", *structures, "--preset", "fast", *UNCHECKED, "--out", "study")
    moved = corelib.DisplacementField(np.broadcast_to(SHIFT, (*grid.shape, 3)), grid)
    corelib.write_field(moved, "study/50/displacement.nrrd")
    fine = centred_grid(np.zeros(3), np.full(3, 70.0), np.ones(3), np.eye(3))
    corelib.write_volume(corelib.Volume(planned(voxel_centres_mm(fine)), fine), "dose.nrrd")
    chronoreg("accumulate", "study", "dose.nrrd", "--out", "run")
    assert corelib.read_volume("run/accumulated.nrrd").grid == grid
    curves, errors = table(Path("run/dvh.csv")), {}
    for row, (x, y, radius) in zip(table(Path("run/structure_doses.csv")), rods.values(), strict=True):
        squares, angles, z = np.meshgrid(
            np.linspace(0, 1, 150), np.linspace(0, 2 * np.pi, 120, endpoint=False), np.linspace(-0.5, 0.5, 150)
        )
        across = radius * np.sqrt(squares) * np.exp(1j * angles)
        points = np.stack([x + across.real, y + across.imag, np.mean(heights) + z * len(heights) * spacing[2]], -1)
        doses = (planned(points) + planned(points + SHIFT)) / 2
        right = dict(zip(("min", "d95", "d2", "max"), np.percentile(doses, (0, 5, 98, 100)), strict=True))
        found = {name: float(row[name]) - value for name, value in (right | {"mean": doses.mean()}).items()}
        curve = np.array([(level["dose"], level[row["name"]]) for level in curves], float)
        curve = curve[(curve[:, 1] > 0) & (curve[:, 1] < 100)]
        found["curve"] = abs(np.percentile(doses, 100 - curve[:, 1]) - curve[:, 0]).max()
        errors = {name: max(abs(error) / LARGEST, errors.get(name, 0)) for name, error in found.items()}
    return errors


@pytest.mark.parametrize("spacing", [(2, 2, 2.5), (3, 3, 5)])
@pytest.mark.unreported
@pytest.mark.usefixtures("unjudged")
def test_dvh_figures_are_the_formulas(spacing):
    assert max(dvh_errors(spacing).values()) < 0.01
    assert Path("run/dvh.csv").read_text(encoding="utf-8").startswith("dose,'=cmd(),Node")


def beside(study, **tags):
    edit(shutil.copy(study.dose, "other.dcm"), **tags)
    Path("doses.csv").write_text(f"phase,dose\n0,{study.dose}\n30,other.dcm\n")
    return "accumulate", study.phases, "doses.csv", "--any-series", "--no-bands", "--out", "run"


@pytest.mark.unreported
def test_a_fraction_beside_a_course_and_cgy_beside_gy_need_factors(study):
    scaling = float(pydicom.dcmread(study.dose).DoseGridScaling)
    for tags, cause in (
        ({"DoseSummationType": "FRACTION_SESSION"}, "one fraction"),
        ({"DoseGridScaling": f"{100 * scaling:.6g}"}, "cGy"),
    ):
        assert cause in refused(*beside(study, **tags))
        assert cause in chronoreg(*beside(study, **tags), "--weights", "factors", "--overwrite")
        shutil.rmtree("run")


@pytest.mark.unreported
def test_what_is_no_dose_is_refused(study):
    assert "DoseGridScaling" in refused(*beside(study, DoseGridScaling=0))
    assert "of a CT" in refused("accumulate", study.phases, study.pair / "warped.nrrd", "--out", "run")
    assert "not RTDOSE" in refused("accumulate", study.phases, study.inhale / "0001.dcm", "--out", "run")
    assert "No frame of reference ties" in chronoreg(*beside(study, FrameOfReferenceUID=None))


def test_frame_offsets_are_relative_or_absolute_and_nothing_else(study):
    dataset = pydicom.dcmread(study.dose)
    right, offsets = dose_in(dataset).grid, np.array(dataset.GridFrameOffsetVector, float)
    dataset.GridFrameOffsetVector = (offsets + float(dataset.ImagePositionPatient[2])).round(3).tolist()
    assert_allclose(dose_in(dataset).grid.index_to_world, right.index_to_world, atol=1e-3)
    assert "GridFrameOffsetVector" in refused(*beside(study, GridFrameOffsetVector=(offsets + 30).tolist()))


def test_a_dose_crosses_between_patients_only_when_asked_to(study):
    assert "--other-patient" in refused(*beside(study, PatientID="008"))
    shutil.copytree(study.exhale, "other")
    for file in Path("other").iterdir():
        edit(file, PatientID="008")
    warning = "different patient IDs"
    assert warning in chronoreg("register", "other", study.inhale, *UNCHECKED, "--out", "pair")
    assert warning in Path("pair/report.html").read_text(encoding="utf-8")
    assert "008" not in Path("pair/report.html").read_text(encoding="utf-8").partition(warning)[2][:200]
    assert warning in chronoreg("apply", "pair", study.structures, "--out", "rt.dcm")
    assert warning in chronoreg("export", "pair", "--out", "field.nii.gz")
    for out in ("dose.dcm", "dose.nrrd"):
        assert "--other-patient" in refused("apply", "pair", study.dose, "--out", out)
        assert "to another" in chronoreg("apply", "pair", study.dose, "--out", out, "--other-patient")

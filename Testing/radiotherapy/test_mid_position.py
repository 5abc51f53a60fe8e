"""A study's derived images and structures, from the files that a user gets."""

import shlex
import shutil
from contextlib import chdir
from pathlib import Path

import numpy as np
import pydicom
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage

import corelib
from corelib.geometry.grid import centred_grid, voxel_centres_mm
from corelib.io.phases import find_phases
from corelib.io.structures import read_structures
from corelib.samples.breathing_study import breathing_study
from Testing.cycles import joules, off_mean_mm, tissue_noise
from Testing.radiotherapy.tools import (
    UNCHECKED,
    ball,
    chronoreg,
    dicom_errors,
    headers,
    masks_by_plastimatch,
    plastimatch,
    record,
    refused,
    save_series,
    table,
    voxels,
)
from Testing.test_manual import CODE, DOCS

IMAGES = "mid_position", "average", "mip"
QUICK = "--preset", "fast", *UNCHECKED


@pytest.fixture(scope="module")
def tutorial(tmp_path_factory):
    """The folder in which it was followed as written."""
    with chdir(folder := tmp_path_factory.mktemp("tutorial")):
        for _, line in CODE.findall((DOCS / "tutorials/4dct.md").read_text(encoding="utf-8")):
            chronoreg(*shlex.split(line)[1:])
    return folder


@pytest.fixture(scope="module")
def known():
    return breathing_study(spacing_mm=6)


def centre_mm(mask, grid):
    return grid.to_world(ndimage.center_of_mass(mask)[::-1])


def test_the_mid_position_has_the_tumour_at_its_mean_and_less_noise(tutorial, known):
    mean_mm, found = known.tumour_centres_mm.mean(axis=0), record(tutorial / "study")
    image = corelib.read_volume(tutorial / "study/mid_position.dicom")
    assert (found["used_cycle"], found["warnings"], found["verdict"]["grade"]) == (True, [], "good")
    assert np.linalg.norm(np.median(known.tumour_centres_mm, axis=0) - mean_mm) > 1
    assert off_mean_mm(image, known) < 0.5 < 3 < off_mean_mm(known.phases["50"], known)
    assert tissue_noise(image) < 0.8 * min(map(tissue_noise, known.phases.values()))
    stack, near = np.array([own.array for own in known.phases.values()]), ball(image.grid, (-62, -5, -70), 30)[1:]
    assert_allclose(voxels(tutorial / "study/average.nrrd"), stack.mean(axis=0), atol=0.501)
    assert_array_equal(voxels(tutorial / "study/mip.nrrd"), stack.max(axis=0))
    # The diaphragm's edge is smeared in the average.
    sharp, smeared = ((np.diff(values, axis=0)[near] ** 2.0).sum() for values in (image.array, stack.mean(axis=0)))
    assert sharp > 1.15 * smeared


def test_a_phases_files_are_of_the_steadied_field_which_beats_the_pairs_own(tutorial, known):
    field, lungs = corelib.read_field(tutorial / "study/20"), known.structures[1].on(known.dose.grid) > 0.5
    alone = corelib.register(known.phases["50"], known.phases["20"], init="none").field
    points = voxel_centres_mm(field.grid)[lungs]
    errors = [np.linalg.norm(own.to_moving(points) - known.to_phase("20", points), axis=1) for own in (field, alone)]
    assert errors[0].mean() < errors[1].mean()
    assert (errors[0] < voxels(tutorial / "study/20/uncertainty.nrrd")[lungs]).mean() > 0.9
    assert_allclose(voxels(tutorial / "study/20/jacobian.nrrd"), field.jacobian().array, atol=1e-5)
    assert_allclose(voxels(tutorial / "study/20/warped.nrrd"), field.warp(known.phases["20"]).array, atol=0.1)


@pytest.mark.usefixtures("unjudged")
@pytest.mark.unreported
def test_without_the_cycle_a_phase_is_registered_as_a_pair_is():
    grid, texture = (
        corelib.Grid(shape=(14, 14, 14), spacing_mm=(3, 3, 3)),
        np.random.default_rng(0).random((20, 14, 14)),
    )
    for number in range(6):
        corelib.write_volume(
            corelib.Volume(ndimage.gaussian_filter(texture, 1)[number % 2 :][:14], grid), f"ct/{number}.nrrd"
        )
    chronoreg("phases", "ct", *QUICK, "--no-cycle", "--out", "run")
    pair = corelib.register(*map(corelib.read_volume, ("ct/0.nrrd", "ct/3.nrrd")), preset="fast", init="none")
    assert_array_equal(corelib.read_field("run/03").vectors_mm, pair.field.vectors_mm)
    assert not record(Path("run"))["used_cycle"]


def test_the_series_are_the_studys_own_and_others_read_them(tutorial):
    own, numbers = headers(tutorial / "study/inputs/4dct/50")[0], set()
    for name in IMAGES:
        first, *_ = slices = headers(folder := tutorial / f"study/{name}.dicom")
        for tag in ("PatientID", "PatientName", "StudyInstanceUID", "FrameOfReferenceUID", "PatientPosition"):
            assert first[tag].value == own[tag].value
        assert (first.SliceThickness, first.RescaleSlope, first.RescaleIntercept) == (6, 1, 0)
        assert name.replace("_", "-") in first.SeriesDescription.lower()
        assert record(tutorial / "study")["series"][folder.name] == first.SeriesInstanceUID
        assert len({one.SOPInstanceUID for one in slices}) == len(slices)
        assert dicom_errors(folder / "0007.dcm") == []
        plastimatch("convert", "--input", folder, "--output-img", "read.mha")
        assert_array_equal(voxels("read.mha"), voxels(tutorial / f"study/{name}.nrrd"))
        assert corelib.read_volume("read.mha").grid == corelib.read_volume(tutorial / "study/inputs/4dct/50").grid
        numbers.add(first.SeriesNumber)
    assert len(numbers - set(range(1, 11))) == 3
    # They lie beside the phases now, and must not be taken for more of them.
    assert len(find_phases(tutorial / "study")) == 10


def test_each_structure_set_names_its_own_slices_and_has_the_tumour_in_its_place(tutorial, known):
    study, grid, centres = tutorial / "study", known.dose.grid, known.tumour_centres_mm
    drawn = read_structures(study / "structures.dcm", record(study), "").structures[0]
    offset = centre_mm(drawn.coverage.array, drawn.coverage.grid) - centres[5]
    for contours, segments, series, place_mm in (
        ("mid_position_structures.dcm", "mid_position.seg.nrrd", "mid_position.dicom", centres.mean(axis=0)),
        ("00/structures.dcm", "00/structures.seg.nrrd", "inputs/4dct/00", centres[0]),
        ("80/structures.dcm", "80/structures.seg.nrrd", "inputs/4dct/80", centres[8]),
        ("average_envelopes.dcm", "envelopes.seg.nrrd", "average.dicom", None),
    ):
        heights = {one.SOPInstanceUID: one.ImagePositionPatient[2] for one in headers(study / series)}
        for contour in pydicom.dcmread(study / contours).ROIContourSequence[0].ContourSequence:
            assert heights[contour.ContourImageSequence[0].ReferencedSOPInstanceUID] == contour.ContourData[2]
        assert dicom_errors(study / contours) == []
        traced, voxelled = (
            read_structures(study / name, record(study), "").structures[0] for name in (contours, segments)
        )
        theirs = masks_by_plastimatch(study / contours, study / series, "convert")
        assert (theirs[traced.name] != (voxelled.on(grid) > 0.5)).sum() < 0.2 * theirs[traced.name].sum()
        if place_mm is not None:
            assert np.linalg.norm(centre_mm(traced.coverage.array, traced.coverage.grid) - offset - place_mm) < 1


def test_energy_is_kept_and_the_figures_are_those_of_the_written_dose(tutorial, known):
    corelib.write_volume(known.dose, "dose.nrrd")
    absorbed = []
    for name, volume in known.phases.items():
        corelib.write_volume(volume, f"{name}.nrrd")
        absorbed.append(joules("dose.nrrd", f"{name}.nrrd"))
    plastimatch("convert", "--input", tutorial / "dose/accumulated.dcm", "--output-dose-img", "sum.mha")
    assert joules("sum.mha", "50.nrrd") == pytest.approx(np.mean(absorbed), rel=0.01)
    arrived = (voxels("sum.mha") * voxels(tutorial / "dose/density.nrrd")).sum(dtype=float) * 6**3 / 1e6
    assert arrived == pytest.approx(record(tutorial / "dose")["joules"]["absorbed"], rel=0.002)
    rows = {row["name"]: row for row in table(tutorial / "dose/structure_doses.csv")}
    for structure in read_structures(tutorial / "study/structures.dcm", record(tutorial / "study"), "").structures:
        mean = np.average(voxels("sum.mha"), weights=structure.on(known.dose.grid))
        assert float(rows[structure.name]["mean"]) == pytest.approx(mean, abs=0.3)
    assert 54 < float(rows["GTV"]["d95"]) < 56
    for report in ("study", "dose"):
        text = (tutorial / report / "report.html").read_text(encoding="utf-8")
        assert ("Thorax 50%" in text, "Signature" in text, "Phantom" in text) == (True, True, False)


@pytest.fixture
def small(unjudged):
    """A textured blob, feet first, 0, 2 and 6 mm along z. The last phase has a grid of its own."""
    for name, shift_mm, spacing in (("0", 0, (4, 4, 4)), ("25", 2, (4, 4, 4)), ("50", 6, (3, 3, 4))):
        grid = centred_grid(np.zeros(3), np.array([72.0, 72, 80]), np.array(spacing, float), np.diag([-1.0, 1, -1]))
        points = voxel_centres_mm(grid) - (0, 0, shift_mm)
        values = (1000 + 150 * np.sin(points / 4).sum(axis=-1)) / (1 + np.exp(np.linalg.norm(points, axis=-1) / 3 - 8))
        tags = {"PatientPosition": "FFS", "KVP": 120, "Manufacturer": "Scanners", "SeriesNumber": 9001 + int(name)}
        save_series(corelib.Volume(values.round() - 1000, grid), Path("ct", name), SeriesDescription=f"{name}%", **tags)
    grid = corelib.read_volume("ct/0").grid
    corelib.write_volume(corelib.Volume(ball(grid, 0, 10), grid), "labels.nrrd")
    return grid


@pytest.mark.unreported
def test_weights_margins_and_the_patients_position_and_what_overwriting_keeps(small):
    command = "phases", "ct", *QUICK, "--reference", 0, "--out", "run", "--phase=00=0", "--phase=25=25", "--phase=50=50"
    assert "one for each of the phases 00, 25, 50" in refused(*command, "--time-weights", "0=1,0=1,50=1")
    assert "not all 0" in refused(*command, "--time-weights", "0,0,0")
    assert "needs structures" in refused(*command, "--itv-margin-mm", 5)
    assert "one or three numbers" in refused(*command, "--itv-margin-mm", "2,5")
    chronoreg(*command, "--structures", "labels.nrrd", "--time-weights", "50=3,0=1,25=0", "--itv-margin-mm", "0,4,8")
    image, first = corelib.read_volume("run/mid_position.dicom"), headers(Path("run/mid_position.dicom"))[0]
    assert image.grid == small
    assert_allclose(
        centre_mm(image.array + 1000.0, small),
        (0, 0, 4.5) + centre_mm(corelib.read_volume("ct/0").array + 1000.0, small),
        atol=0.3,
    )
    assert (first.PatientPosition, first.KVP, first.SliceThickness, first.SeriesNumber) == ("FFS", 120, 4, 9052)
    assert first.ContributingEquipmentSequence[0].Manufacturer == "Scanners"
    assert dicom_errors(Path("run/mid_position.dicom/0001.dcm")) == []
    last = corelib.read_volume("run/50/structures.seg.nrrd")
    assert last.grid == corelib.read_volume("ct/50").grid
    assert_allclose(centre_mm(last.array, last.grid), (0, 0, 6), atol=1)
    for name in ("envelopes.seg.nrrd", "envelopes.dcm"):
        itv, grown = read_structures(Path("run", name), record(Path("run")), "").structures
        extents = [np.ptp(np.argwhere(own.on(small) > 0.5), axis=0) for own in (itv, grown)]
        assert (grown.name, (4 * (extents[1] - extents[0])).tolist()) == ("+0,4,8mm 1 envelope", [16, 8, 0])

    corelib.write_volume(corelib.Volume(10 + voxel_centres_mm(small)[..., 2].clip(-9, None), small), "dose.nrrd")
    chronoreg("accumulate", "run", "dose.nrrd", "--out", "dose")
    assert [row["weight"] for row in record(Path("dose"))["doses"]] == [0.25, 0, 0.75]

    assert "its own input" in refused("register", "run/mip.dicom", "ct/0", "--out", "run", "--overwrite")
    Path("run/mip.dicom/notes.txt").write_text("mine")
    shutil.copy("run/mip.dicom/0001.dcm", "run/mip.dicom/0099.dcm")
    assert "already holds" in refused(*command)
    chronoreg(*command, "--overwrite")
    assert len(list(Path("run/mip.dicom").glob("*.dcm"))) == small.shape[0]
    assert not list(Path("run").rglob("*structures*"))
    chronoreg("register", "ct/0", "ct/25", *QUICK, "--out", "run", "--overwrite")
    assert [path.as_posix() for path in Path("run").glob("*/*")] == ["run/mip.dicom/notes.txt"]


@pytest.mark.unreported
def test_apply_transfers_energy_also_without_the_scan_and_refuses_what_is_no_ct(small):
    chronoreg("register", "ct/0", "ct/50", *QUICK, "--out", "run")
    corelib.write_volume(scan := corelib.read_volume("ct/50"), "50.nrrd")
    dose = 60 * np.exp(-(((voxel_centres_mm(scan.grid) - (0, 0, 24)) / 14) ** 2).sum(axis=-1))
    corelib.write_volume(corelib.Volume(dose, scan.grid), "dose.nrrd")
    command = "apply", "run", "dose.nrrd", "--overwrite", "--out", "mapped.nrrd", "--mapping", "energy-mass"
    assert "stands in" not in chronoreg(*command)
    kilograms = (1 + voxels("run/warped.nrrd") / 1000) * voxels("run/jacobian.nrrd") * 4**3 / 1e6
    assert (voxels("mapped.nrrd") * kilograms).sum() == pytest.approx(joules("dose.nrrd", "50.nrrd"), rel=0.01)
    assert "Only a dose" in refused(*command, "--kind", "labels")
    shutil.rmtree("ct")
    assert "stands in" in chronoreg(*command)
    assert (voxels("mapped.nrrd") * kilograms).sum() == pytest.approx(joules("dose.nrrd", "50.nrrd"), rel=0.01)
    assert "no longer there" in refused(*command, "--inverse")
    corelib.write_volume(corelib.Volume(scan.array + 1000, scan.grid), "mr.nrrd")
    chronoreg("register", "mr.nrrd", "mr.nrrd", *QUICK, "--init", "none", "--out", "run", "--overwrite")
    assert "the moving image has no Hounsfield units" in refused(*command)

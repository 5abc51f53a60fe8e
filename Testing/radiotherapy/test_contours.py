"""What a structure keeps on its way through a field, scored on the written files."""

from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk
from numpy.testing import assert_allclose
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

import corelib
from corelib.geometry.grid import voxel_centres_mm
from Testing.radiotherapy.drawn import (
    GRID,
    circle,
    contours_in,
    encloses,
    heights_of,
    imported,
    measured,
    points_in,
    save_contours,
    scan,
    sphere,
)
from Testing.radiotherapy.tools import chronoreg, record, table, voxels

pytestmark = pytest.mark.unreported

DIAMETERS = (6, 6, 6, 10, 10, 10, 14, 24)
CORNERS = 14 * (2 * np.indices((2, 2, 2)).reshape(3, -1).T - 1)


@pytest.fixture(scope="module")
def still(tmp_path_factory):
    """Two series, and the zero field between them."""
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder := tmp_path_factory.mktemp("still"))
        imported(lambda points: points, scan(folder / "fixed"), scan(folder / "moving"))
    return folder


def spheres(random, series):
    centres, heights = CORNERS + random.uniform(-1.25, 1.25, (8, 3)), heights_of(series)
    return {f"{n}: {size}": sphere(centres[n], size / 2, heights) for n, size in enumerate(DIAMETERS)}


def carried(result, series, structures, kind="CLOSED_PLANAR"):
    chronoreg("apply", result, save_contours("in.dcm", series, structures, kind), "--out", "out.dcm", "--overwrite")
    return contours_in("out.dcm")


def rigid_errors(still, seed):
    """For each sphere: its diameter, the part of its volume that it gains, and how far its centroid is off."""
    random = np.random.default_rng(seed)
    turn = Rotation.from_rotvec(random.normal(0, (0, 0, 0.1, 2)[seed % 4], 3)).as_matrix()
    shift = random.uniform(-4, 4, 3) if seed else np.array([1, 1, 1.25])
    imported(lambda points: points @ turn.T + shift, still / "fixed", still / "moving")
    before = spheres(random, still / "moving")
    after = carried("run", still / "moving", before)
    for size, name in zip(DIAMETERS, before, strict=True):
        (volume, centroid), (new_volume, new_centroid) = measured(before[name]), measured(after[name])
        yield size, new_volume / volume - 1, np.linalg.norm(new_centroid - (centroid - shift) @ turn)


@pytest.mark.parametrize("seed", range(4))
def test_a_rigid_motion_keeps_volume_and_centroid(still, seed):
    for size, gain, off_mm in rigid_errors(still, seed):
        assert (abs(gain) < (0.03 if size >= 10 else 0.08), off_mm < 0.5) == (True, True)


def test_the_zero_field_changes_no_volume(still):
    heights = heights_of(still / "moving")
    before = spheres(np.random.default_rng(1), still / "moving") | {
        "cord": [circle(0.1 * z, 30, z, 3.5) for z in heights],
        "wall": [circle(1, 2, z, radius) for z in heights[5:9] for radius in (20, 17)],
        "one slice": [circle(3, 3, heights[0], 4)],
    }
    for name, contours in carried(still / "run", still / "moving", before).items():
        assert measured(contours)[0] == pytest.approx(measured(before[name])[0], rel=0.01), name


@pytest.mark.parametrize("name", ["out.seg.nrrd", "out.nrrd"])
def test_masks_keep_their_volume_under_a_shift_of_half_a_voxel(still, name):
    imported(lambda points: points + (1, 1, 1.25), still / "fixed", still / "moving")
    before = spheres(np.random.default_rng(2), still / "moving")
    chronoreg("apply", "run", save_contours("in.dcm", still / "moving", before), "--out", name)
    for number, contours in enumerate(before.values(), 1):
        assert 0.01 * (voxels(name) == number).sum() == pytest.approx(measured(contours)[0], rel=0.01, abs=0.006)


def test_a_label_map_keeps_its_volume_under_a_shift_of_half_a_voxel(still):
    imported(lambda points: points + (1, 1, 1.25), still / "fixed", still / "moving")
    labels = 7 * (np.linalg.norm(voxel_centres_mm(GRID), axis=-1) < 5).astype(np.uint8)
    corelib.write_volume(corelib.Volume(labels, GRID), "in.nrrd")
    chronoreg("apply", "run", "in.nrrd", "--out", "out.nrrd")
    assert (voxels("out.nrrd") == 7).sum() == (labels == 7).sum()


def square(x, y, z, side):
    return np.array([(x, y, z), (x + side, y, z), (x + side, y + side, z), (x, y + side, z)], float)


def keyhole(z):
    outer, inner = square(-10, -10, z, 20), square(-5, -5, z, 10)
    return np.vstack([outer, outer[:1], inner[:1], inner[::-1]])


@pytest.mark.parametrize(
    ("drawn", "kind", "area"),
    [
        (lambda z: [square(0, 0, z, 20)] * 2, "CLOSED_PLANAR", 400),
        (lambda z: [square(0, 0, z, 20), np.roll(square(0, 0, z, 20)[::-1], 1, 0)], "CLOSED_PLANAR", 400),
        (lambda z: [square(0, 0, z, 20), square(10, 10, z, 20)], "CLOSED_PLANAR", 700),
        (lambda z: [square(0, 0, z, 20), square(10, 10, z, 20)], "CLOSEDPLANAR_XOR", 600),
        (lambda z: [square(0, 0, z, 20), square(5, 5, z, 10)], "CLOSED_PLANAR", 300),
        (lambda z: [square(0, 0, z, 20), square(5, 5, z, 10)] * 2, "CLOSED_PLANAR", 300),
        (lambda z: [square(-9, -9, z, 38), square(0, 0, z, 20), square(5, 5, z, 10)], "CLOSED_PLANAR", 1144),
        (lambda z: [circle(0, 0, z, 40), circle(0, 0, z, 40)[::3]], "CLOSED_PLANAR", np.pi * 1600),
        (lambda z: [circle(0, 0, z, 40), circle(0, 0, z, 39)], "CLOSED_PLANAR", np.pi * 79),
        (lambda z: [np.vstack([square(0, 0, z, 20)] * 2)], "CLOSED_PLANAR", 400),
        (lambda z: [square(0, 0, z, 10), square(20, 0, z + 0.8 * (z == 1.25), 10)], "CLOSED_PLANAR", 200),
        (lambda z: [square(0, 0, z, 10), square(20, 0, z + 0.8, 10)], "CLOSED_PLANAR", 200),
        (lambda z: [square(0, 0, z, 20), square(5, 5, z + 0.8, 10)], "CLOSED_PLANAR", 300),
        (lambda z: [square(0, 0, z + 0.3 + 10 * (z > 0), 10)] * bool(abs(z) < 2), "CLOSED_PLANAR", 40),
        (lambda z: [keyhole(z)], "CLOSED_PLANAR", 300),
        (lambda z: [square(0, 0, z, 20)[[0, 1, 2, 3, 0]]], "CLOSED_PLANAR", 400),
        (lambda z: [square(0, 0, z, 20)], "INTERPOLATED_PLANAR", 400),
        (lambda z: [square(0, 0, z + 0.6 * (z == 1.25), 20)], "CLOSED_PLANAR", 400),
        (lambda z: [square(0, 0, z + 1.1, 20)], "CLOSED_PLANAR", 400),
        (lambda z: [square(0, 0, z + part, 20) for part in (0, 1.25)], "CLOSED_PLANAR", 400),
        (lambda z: [square(0, 0, z, 20)[:, [0, 2, 1]]], "CLOSED_PLANAR", 400),
    ],
)
@pytest.mark.filterwarnings("ignore:The value length")
def test_every_encoding_of_a_contour(still, drawn, kind, area):
    contours = [own for z in 1.25 + 2.5 * np.arange(-2, 3) for own in drawn(z)]
    after = carried(still / "run", still / "moving", {"it": contours}, kind)["it"]
    assert measured(after)[0] == pytest.approx(area * 12.5 / 1000, rel=0.01)


def test_contours_are_written_on_the_slices_of_an_uneven_series():
    fixed, moving = scan(Path("fixed")), scan(Path("moving"))
    for file in sorted(fixed.iterdir())[19::2]:
        file.unlink()
    imported(lambda points: points, fixed, moving)
    after = carried("run", moving, {"rod": [circle(0, 0, z, 10) for z in heights_of(moving)[8:30]]})["rod"]
    assert {own[0, 2] for own in after} <= set(heights_of(fixed))
    assert_allclose([measured([own], 1000)[0] for own in after[1:-1]], 100 * np.pi, rtol=0.01)


def envelope_figures(study, structures, thickness):
    """For each structure: the least part of a phase that its envelope holds, and by how many voxels it overreaches."""
    envelopes = contours_in(study / "envelopes.dcm")
    fields = [corelib.read_field(study / phase["name"]) for phase in record(study)["phases"]]
    spacing = fields[0].grid.spacing_mm
    for name, contours in contours_in(structures).items():
        envelope, inside = envelopes[f"{name} envelope"], points_in(contours, thickness, 200_000)
        phases = [field.to_moving(inside) for field in fields]
        rims = np.vstack([np.vstack(contours) + (0, 0, part * thickness) for part in np.linspace(-0.5, 0.5, 9)])
        union = KDTree(np.vstack([*phases, *(field.to_moving(rims) for field in fields)]) / spacing)
        held = min(encloses(envelope, points, thickness).mean() for points in phases)
        yield name, held, union.query(points_in(envelope, thickness) / spacing, p=np.inf)[0].max()


def test_the_envelope_holds_every_phase_and_is_as_large_as_reported(study):
    rows, envelopes = table(study.phases / "motion.csv"), contours_in(study.phases / "envelopes.dcm")
    segments = sitk.ReadImage(study.phases / "envelopes.seg.nrrd")
    layers = sitk.GetArrayFromImage(segments).reshape(np.prod(segments.GetSize()), -1)
    for number, (name, held, beyond) in enumerate(envelope_figures(study.phases, study.structures, 5)):
        assert (held >= 0.99, beyond <= 1) == (True, True)
        layer, label = (int(segments.GetMetaData(f"Segment{number}_{key}")) for key in ("Layer", "LabelValue"))
        masked = (layers[:, layer] == label).sum() * np.prod(segments.GetSpacing()) / 1000
        reported = float(next(row for row in rows if row["name"] == name)["envelope_ml"])
        assert_allclose([measured(envelopes[f"{name} envelope"], 5)[0], masked], reported, 1e-3)


def test_a_structure_that_the_other_image_cuts_off_is_named(still):
    imported(lambda points: points - (0, 0, 12), still / "fixed", still / "moving")
    heights = heights_of(still / "moving")
    both = {"Apex": sphere((0, 0, 30), 8, heights), "Middle": sphere((0, 0, 0), 8, heights)}
    output = chronoreg("apply", "run", save_contours("in.dcm", still / "moving", both), "--out", "out.dcm")
    assert ("Apex" in output, "Middle" in output) == (True, False)


def test_a_field_warps_labels_whole_and_says_when_it_blends_them(caplog):
    field = corelib.DisplacementField(np.broadcast_to((0.7, 0.7, 0.9), (*GRID.shape, 3)), GRID)
    labels = corelib.Volume(np.digitize(np.linalg.norm(voxel_centres_mm(GRID), axis=-1), [30, 20, 10]) * 10, GRID)
    whole = field.warp(labels, labels=True).array
    assert (whole.dtype, np.unique(whole).tolist(), caplog.messages) == (labels.array.dtype, [0, 10, 20, 30], [])
    assert len(np.unique(field.warp(labels).array)) > 4
    assert "labels=True" in caplog.text

"""Where the slices meet, and what the still ones show."""

import base64
import io
import re

import numpy as np
import pytest
from numpy.testing import assert_allclose
from PIL import Image
from scipy import ndimage

from corelib import Grid, Volume
from corelib.geometry.grid import centred_grid, corners_mm, voxel_centres_mm
from corelib.geometry.structures import Structure, boxed
from corelib.reports.lattices import upright, values_on, viewing_axes
from corelib.reports.targets import target_centre
from corelib.reports.viewer import slice_viewer
from corelib.reports.viewer_layers import lattices_round
from Testing.radiotherapy.tools import ball
from Testing.scenes import rotation, textured

GRID = Grid(shape=(30, 40, 50), spacing_mm=(2, 2, 3))


def structure(name, centre_mm=(50, 40, 45), radius_mm=8, kind="", colour=(0, 1, 1), mask=None):
    coverage = boxed(ball(GRID, centre_mm, radius_mm) if mask is None else mask, GRID)
    return Structure(name=name, number=1, colour=colour, coverage=coverage, notes={"RTROIInterpretedType": kind})


def pictures(page, alt):
    found = re.findall(rf'<img src="data:image/\w+;base64,([^"]*)" alt="{alt}', page)
    return [np.array(Image.open(io.BytesIO(base64.b64decode(own))).convert("RGB"), int) for own in found]


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["Body", "PTV_60", "CTV", "GTVp", "Heart"], "GTVp"),
        (["Lungs-GTV", "PTV ring", "Lung minus ITV", "ptv"], "ptv"),
        (["Lungs - GTV", "Lung_L", "Marker", "Activity"], None),
        (["GTV", "Zielvolumen:PTV"], "Zielvolumen"),
        (["Ring:PTV", "PTV1"], "PTV1"),
        (["Liver", "liver tumour"], "liver tumour"),
        (["Lung_GTV", "iGTV"], "iGTV"),
    ],
)
def test_the_target_is_known_by_its_type_and_then_by_its_name(names, expected):
    structures = [structure(name.partition(":")[0], kind=name.partition(":")[2]) for name in names]
    for order in (structures, structures[::-1]):
        centre = target_centre(order, GRID)
        assert (centre and centre.structure.name) == expected


def test_the_centre_lies_in_a_lesion_and_in_the_image():
    two = structure("GTV", mask=ball(GRID, (20, 40, 45), 6) | ball(GRID, (80, 20, 30), 9))
    assert_allclose(target_centre([two], GRID).point_mm, (80, 20, 30), atol=3)
    half = Grid(shape=(30, 40, 20), spacing_mm=(2, 2, 3))
    assert_allclose(target_centre([two], half).point_mm, (20, 40, 45), atol=3)
    assert target_centre([structure("GTV", (80, 20, 30))], half) is None


@pytest.mark.parametrize("seed", range(8))
def test_any_grid_lies_within_its_lattice_and_is_read_there_as_scipy_reads_it(seed, monkeypatch):
    monkeypatch.setattr("corelib.reports.lattices._VOXELS_AT_ONCE", 500)
    random = np.random.default_rng(seed)
    flipped = np.eye(3)[random.permutation(3)] * random.choice([-1, 1], 3)
    direction = [np.eye(3), flipped, rotation(*random.uniform(-90, 90, 3)) @ flipped][seed % 3]
    shape = (1 if seed > 4 else 9, *random.integers(8, 20, 2))
    grid = Grid(shape=shape, spacing_mm=random.uniform(1, 3, 3), origin_mm=random.normal(0, 99, 3), direction=direction)
    volume, lattice = textured(grid), upright(grid, viewing_axes(grid), random.choice([900, 1e6]))
    assert (np.array(lattice.shape) > 1).sum() == (np.array(shape) > 1).sum()
    assert lattice.contains(0.999 * corners_mm(grid) + 0.001 * grid.centre_mm).all()
    shifted = centred_grid(lattice.centre_mm + 0.3, 1.3 * lattice.extent_mm, lattice.spacing_mm, lattice.direction)
    indices = np.moveaxis(grid.to_index(points := voxel_centres_mm(shifted)), -1, 0)[::-1]
    expected = np.where(
        grid.contains(points), ndimage.map_coordinates(volume.array, indices, order=1, mode="nearest"), -999
    )
    assert_allclose(values_on(volume, shifted, -999), expected, atol=0.05)


def test_a_clinical_ct_keeps_few_voxels_and_its_own_round_the_target():
    grid = Grid(shape=(300, 512, 512), spacing_mm=(1, 1, 1))
    lattices = lattices_round(upright(grid, np.eye(3)), np.array([200, 300, 100]), None)
    coarse, fine = lattices.of(grid, lattices.image_voxels)
    assert np.prod(coarse.shape) + np.prod(fine.shape) <= 9e6
    assert_allclose(
        [*fine.spacing_mm, *fine.origin_mm % 1, *fine.centre_mm], [1, 1, 1, 0, 0, 0, 200, 300, 100], atol=1e-6
    )


def test_the_still_slices_have_the_contour_round_the_marker():
    centre = (76, 22, 60)
    image = Volume(ball(GRID, centre, 5), GRID)
    stills = pictures(slice_viewer([("CT", image)], structures=[structure("GTV", centre)]), "Centre slices")
    assert len(stills) == 2
    for still in stills:
        rings, count = ndimage.label(ndimage.binary_fill_holes(abs(still - (0, 255, 255)).max(axis=-1) < 90))
        assert count == 3
        for ring in (rings == number for number in (1, 2, 3)):
            marker = ring & (still.min(axis=-1) > 128)
            assert_allclose(np.argwhere(marker).mean(axis=0), np.argwhere(ring).mean(axis=0), atol=1.5)
            assert marker.sum() / ring.sum() == pytest.approx((5 / 8) ** 2, abs=0.1)


@pytest.mark.parametrize("value", [0, np.nan])
def test_a_blank_image_and_an_empty_dose_are_shown(value):
    blank = Volume(np.full(GRID.shape, value, np.float32), GRID)
    (still,) = pictures(slice_viewer([("CT", blank)], dose=("Gy", blank)), "Centre slices")
    assert still[60:100, 100:300].max() < 10

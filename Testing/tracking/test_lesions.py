"""Lesions that a smooth field cannot follow, and that no plain threshold outlines."""

import numpy as np
import pytest
from scipy import ndimage, special

import corelib
from corelib.geometry.grid import centred_grid, grid_in_3d, voxel_centres_mm
from corelib.geometry.structures import from_labels
from corelib.samples import follow_up
from corelib.samples.tumours import tumour_visits
from corelib.tracking.boundaries import missed_growth
from corelib.tracking.changes import KINDS
from corelib.tracking.detecting import _outline_of
from corelib.tracking.outlines import outline_at
from corelib.tracking.stars import ball, star_of
from Testing.tracking.slices import changes, disc, visit
from Testing.visits.conftest import NEW_MM, slice_of

GRID = centred_grid(np.zeros(3), np.full(3, 64.0), np.array([1.0, 1.0, 2.0]), np.eye(3))
POINTS = voxel_centres_mm(GRID)


def kinds_in(change, inside):
    return {KINDS[label - 1] if label else None for label in np.unique(change.findings.array[inside])}


def filled(distances_mm, blur_mm=0.8):
    return special.ndtr(-distances_mm / blur_mm).astype(np.float32)


def structures_of(mask, grid):
    return list(from_labels(corelib.Volume(mask.astype(np.uint8), grid)))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("form", ["oblong", "hollow", "faint", "blurred", "on a wall", "between two tissues"])
def test_an_outline_has_the_volume_of_what_was_drawn(form, seed):
    random = np.random.default_rng(seed)
    radius, centre = random.uniform(8, 12), random.uniform(-1, 1, 3)
    squeeze = random.permutation([1.25, 1.25, 1.25**-2]) if form == "oblong" else 1
    distances = np.linalg.norm((POINTS - centre) * squeeze, axis=-1)
    around = {"on a wall": 1.0 * (POINTS[..., 0] > 0.7 * radius), "between two tissues": 0.5 * (POINTS[..., 0] > 0)}
    coverage = filled(distances - radius, 1.6 if form == "blurred" else 0.8)
    values = around.get(form, 0) * (1 - coverage) + coverage - (form == "hollow") * filled(distances - radius / 2)
    image = corelib.Volume(random.normal(values, 0.4 if form == "faint" else 0.02).astype(np.float32), GRID)
    outline = outline_at(image, ball(GRID, np.zeros(3), 0.85 * radius), 1)
    assert (outline.radius_mm / radius) ** 3 == pytest.approx(1, abs=0.1)
    assert outline.centre_mm == pytest.approx(centre, abs=0.1 * radius)


@pytest.mark.parametrize(("radius_mm", "is_its_own"), [(7, True), (9, False)])
def test_an_outline_far_beyond_a_given_structure_is_another_things(radius_mm, is_its_own):
    image = corelib.Volume(filled(np.linalg.norm(POINTS, axis=-1) - radius_mm), GRID)
    assert outline_at(image, drawn := ball(GRID, np.zeros(3), 6), 1, is_centred=True)
    assert bool(_outline_of(image, drawn)) == is_its_own


def test_only_a_structure_that_its_middle_sees_whole_is_a_star():
    distances = np.linalg.norm(POINTS, axis=-1)
    star, shell, organ = (
        star_of(*structures_of(mask, GRID), GRID) for mask in (distances < 9, abs(distances - 8) < 2, distances < 28)
    )
    assert (star.radius_mm, shell, organ) == (pytest.approx(9, abs=0.2), None, None)


@pytest.mark.parametrize(("thickening_mm", "level"), [(0, 1), (0, 1.5), (0.6, 1), (-0.8, 1), (1.5, 0.7)])
def test_the_edge_of_a_ring_tells_its_growth_whatever_its_brightness(thickening_mm, level):
    distances = np.hypot(np.hypot(POINTS[..., 0], POINTS[..., 1]) - 18, POINTS[..., 2])
    random, box = np.random.default_rng(0), tuple(map(slice, (0, 0, 0), GRID.shape))
    first, later = (
        random.normal(own * filled(distances - radius), 0.03).astype(np.float32)
        for own, radius in ((1, 6), (level, 6 + thickening_mm))
    )
    missed, _ = missed_growth(np.float32(distances < 6), box, GRID, first, later)
    assert missed == pytest.approx(2 * np.log(1 + thickening_mm / 6), rel=0.25, abs=0.01)


def test_a_structure_without_an_edge_has_nothing_to_add():
    grid = grid_in_3d(visit(0).grid)
    images = np.random.default_rng(0).normal(size=(2, *grid.shape)).astype(np.float32)
    box, coverage = structures_of(disc(grid, (0, 0, 0), 12), grid)[0].in_box(grid)
    missed, error = missed_growth(coverage, box, grid, *images)
    assert abs(missed) <= 2 * error


def test_a_structure_that_has_vanished_has_no_size_and_a_bent_one_that_thickens_has_grown():
    def with_arc(image, half_width_mm):
        points = voxel_centres_mm(image.grid) - (0, 10)
        angles = np.arctan2(points[..., 0], points[..., 1]).clip(-1.4, 1.4)
        distances = np.linalg.norm(points - 28 * np.stack([np.sin(angles), np.cos(angles)], -1), axis=-1)
        coverage = filled(distances - half_width_mm)
        return corelib.Volume(image.array * (1 + 0.8 * coverage), image.grid), coverage

    first, before = with_arc(visit(11, discs=[((0, -30), 7, 170)], moved=False), 3)
    later, after = with_arc(visit(12, moved=False), 5)
    labels = disc(first.grid, (0, -30), 7) + 2 * (before > 0.5)
    gone, arc = changes(first, later, structures=structures_of(labels, first.grid))[0].structures
    assert (gone.size, gone.ratio_low) == (0, 0)
    assert 0 < gone.ratio_high < 0.25
    assert arc.ratio == pytest.approx(after.sum() / before.sum(), rel=0.1)
    assert arc.ratio_low < after.sum() / before.sum() < arc.ratio_high


@pytest.mark.parametrize("subject", ["001", "002"])
def test_a_tumour_on_grey_and_white_matter_is_measured_without_being_given(subject):
    first, *_, later = (own for own in tumour_visits(2, nuisance=False) if own.subject == subject)
    (change,), inside = changes(first.image, later.image), first.tumour.array > 0
    assert change.growth.array[inside].mean() == pytest.approx((later.radius_mm / first.radius_mm) ** 2, rel=0.05)
    assert kinds_in(change, inside) == {"grown"}
    assert kinds_in(change, ~ndimage.binary_dilation(later.tumour.array, iterations=2)) == {None}


def test_what_a_new_lesion_covers_is_not_gone():
    grid = corelib.Grid(shape=(40, 48), spacing_mm=(2.0, 2.4), origin_mm=(-40, 15))
    images = slice_of(), slice_of(11, new_mm=6, shifted=True, seed=2)
    (change,) = changes(*(corelib.Volume(image.array[::2, ::2], grid) for image in images))
    assert kinds_in(change, disc(grid, NEW_MM, 5)) == {"new"}


def test_nodules_of_under_four_voxels_are_found_and_measured(monkeypatch):
    nodules = {
        "grown": ((-72.0, 20, 15), (18.0, 21.0, 24.0)),
        "shrunk": ((75.0, 22, 20), (26.0, 23.0, 20.0)),
        "new": ((-70.0, 22, -35), (0.0, 0.0, 18.0)),
    }
    monkeypatch.setattr(follow_up, "_NODULES", nodules)
    made = follow_up.follow_up(spacing_mm=(5, 5, 5))
    (change,) = changes(made.images[0], made.images[2], structures=made.structures)
    for size, structure in zip(change.structures, made.structures, strict=True):
        first, _, later = made.volumes_ml[structure.name]
        assert size.ratio == pytest.approx(later / first, rel=0.1)
    for kind, (centre, _) in nodules.items():
        assert kinds_in(change, disc(change.findings.grid, centre, 6)) == {kind}
    assert ndimage.label(change.findings.array)[1] == 3

"""The radius against known motions, and where the images say nothing."""

from functools import cache

import numpy as np
import pytest
from scipy import ndimage, stats

import corelib
from corelib.geometry.grid import voxel_centres_mm
from corelib.registration.uncertainty.anchors import distance_mm
from Testing import motions
from Testing.benchmarks import calibrating, uncertainty
from Testing.radiotherapy.tools import chronoreg, record
from Testing.scenes import awkward_grid, moved, rotation, stored_otherwise, swirl, textured

pytestmark = pytest.mark.unreported

GRID = corelib.Grid(shape=(40, 56, 56), spacing_mm=(2, 2, 2.5))
POINTS = voxel_centres_mm(GRID)
FROM_MIDDLE_MM = np.linalg.norm(POINTS - GRID.centre_mm, axis=-1)
CORE, RIM = FROM_MIDDLE_MM < 12, (FROM_MIDDLE_MM > 44) & (FROM_MIDDLE_MM < 49)


def texture(seed=0):
    smooth = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=GRID.shape), 1.5)
    return 100 * smooth / smooth.std()


def radius_of(fixed, moving, **masks):
    result = corelib.register(fixed, moving, device="cpu", **masks)
    return corelib.assess(fixed, moving, result, device="cpu", **masks).radius.array


@cache
def made(seed=0):
    return motions.moved(corelib.Volume(texture(), GRID), motions.twist, 4, seed=seed)


def errors_mm(field):
    return np.linalg.norm(field.vectors_mm - made().motion.vectors_mm, axis=-1)


def test_the_stored_radius_holds_and_ranks_the_errors():
    field, radius = uncertainty.stored(made().fixed, made().moving)
    errors = errors_mm(field)
    assert radius.grid == GRID
    # So smooth a motion is held more often than most, but a radius of two thirds the size must fall short.
    assert (errors <= radius.array / 1.5).mean() < 0.95 <= (errors <= radius.array).mean()
    assert stats.spearmanr(errors.ravel()[::7], radius.array.ravel()[::7]).statistic >= 0.6
    assert np.median(radius.array) < 1


@pytest.mark.parametrize(
    "middle",
    [0, 150 * np.sin(POINTS[..., 0] / 2), 100 * np.sin(POINTS / 2.2).sum(axis=-1)],
    ids=["flat", "stripes", "lattice"],
)
def test_it_is_large_where_the_images_leave_the_motion_open(middle):
    made = motions.moved(corelib.Volume(np.where(FROM_MIDDLE_MM < 38, middle, texture()), GRID), motions.sines, 2)
    radius = radius_of(made.fixed, made.moving)
    assert np.median(radius[CORE]) > max(4 * np.median(radius[RIM]), 2)


def test_it_grows_beyond_the_overlap_and_beyond_a_mask_though_nothing_has_moved():
    fixed = corelib.Volume(texture(), GRID)
    half = corelib.Volume(fixed.array[:20], corelib.Grid(shape=(20, 56, 56), spacing_mm=GRID.spacing_mm))
    mask = corelib.Volume((POINTS[..., 2] < 49).astype(np.uint8), GRID)
    for radius in (radius_of(fixed, half), radius_of(fixed, fixed, fixed_mask=mask)):
        inside, near, far = np.median(radius[[10, 28, 39]], axis=(1, 2))
        assert (inside < 0.3, near > 2, far > 2 * near) == (True,) * 3


def test_another_programs_field_gets_a_radius_that_holds_its_blunder():
    blunder = 8 * np.exp(-((FROM_MIDDLE_MM / 25) ** 2))
    field = corelib.DisplacementField(made().motion.vectors_mm + blunder[..., None] * (0, 1, 0), GRID)
    radius = corelib.assess(made().fixed, made().moving, field, device="cpu").radius.array
    assert (blunder <= radius).mean() >= 0.9
    assert np.median(radius[CORE] / blunder[CORE]) < 1.2
    assert np.median(radius[RIM]) < 1.5


def test_a_field_between_unrelated_images_says_that_it_has_no_radius():
    still = corelib.DisplacementField(np.zeros((*GRID.shape, 3)), GRID)
    found = corelib.assess(corelib.Volume(texture(), GRID), corelib.Volume(texture(1), GRID), still, device="cpu")
    assert (found.radius, "median_mm" in found.uncertainty) == (None, False)
    assert "has no radius" in found.uncertainty["basis"]


@pytest.mark.parametrize("options", [{"preset": "paper"}, {"transform": "rigid"}])
def test_our_other_methods_get_one_too(options):
    field, radius = uncertainty.stored(made().fixed, made().moving, **options)
    assert (errors_mm(field) <= radius.array).mean() >= 0.9
    assert np.median(radius.array / errors_mm(field)) < 3


def test_it_does_not_depend_on_how_the_images_are_stored_or_lie():
    usual = radius_of(made().fixed, made().moving)
    turned = (moved(image, rotation(20, -35, 50), (300, -40, 9)) for image in (made().fixed, made().moving))
    fixed, moving = (stored_otherwise(image, (0, 1, 2), (True, False, False)) for image in turned)
    assert np.percentile(abs(np.log(radius_of(fixed, moving)[..., ::-1] / usual)), 90) < 0.15


def test_a_2d_pair_gets_a_2d_radius():
    grid = corelib.Grid(shape=(90, 110), spacing_mm=(1.2, 1.5))
    fixed, moving, points = textured(grid, swirl), textured(grid), voxel_centres_mm(grid)
    field, radius = uncertainty.stored(fixed, moving)
    assert radius.grid == grid
    assert (np.linalg.norm(points + field.vectors_mm - swirl(points), axis=-1) <= radius.array).mean() >= 0.9
    assert np.median(radius.array) < 1.5


def test_every_device_gives_the_same_radius(kernels):
    grid = corelib.Grid(shape=(20, 24, 28), spacing_mm=(3, 3, 4))
    fixed, moving = textured(grid, swirl), textured(grid)
    result = corelib.register(fixed, moving, device="cpu")
    radii = (corelib.assess(fixed, moving, result, device=device).radius.array for device in ("cpu", kernels.device))
    np.testing.assert_allclose(*radii, rtol=0.02)


def test_the_command_and_python_agree_and_an_option_turns_it_off(tmp_path):
    fixed, moving, out = tmp_path / "fixed.nrrd", tmp_path / "moving.nrrd", tmp_path / "out"
    images = textured(awkward_grid(), swirl), textured(awkward_grid())
    for image, path in zip(images, (fixed, moving), strict=True):
        corelib.write_volume(image, path)
    chronoreg("register", fixed, moving, "--out", out)
    found = corelib.assess(*images, corelib.register(*images))
    np.testing.assert_allclose(corelib.read_volume(out / "uncertainty.nrrd").array, found.radius.array, rtol=0.01)
    assert record(out)["verdict"]["grade"] == found.verdict == "good"

    chronoreg("register", fixed, moving, "--out", out, "--overwrite", "--no-uncertainty")
    assert not (out / "uncertainty.nrrd").exists()
    assert record(out)["uncertainty"] == {"basis": "The uncertainty was turned off."}


def test_assess_names_what_is_wrong_with_its_arguments(awkward):
    still = corelib.DisplacementField(np.zeros((*awkward.grid.shape, 3)), awkward.grid)
    for cause, (fixed, result), options in (
        ("result must be .* not 7", (awkward, 7), {}),
        ("fixed image's grid", (made().fixed, still), {}),
        ("both fixed_landmarks", (awkward, still), {"fixed_landmarks": corelib.Landmarks([[0, 0, 0]])}),
        ("fixed_structures must be", (awkward, still), {"fixed_structures": awkward.array}),
        ("min_dice", (awkward, still), {"min_dice": 2}),
    ):
        with pytest.raises(corelib.ChronoRegError, match=cause):
            corelib.assess(fixed, awkward, result, **options)


@pytest.mark.parametrize("seed", range(3))
def test_distances_to_anchors_are_those_of_a_plain_search(seed):
    random = np.random.default_rng(seed)
    grid = corelib.Grid(shape=random.integers(5, 12, 3).tolist(), spacing_mm=random.uniform(0.5, 4, 3))
    anchors, points = random.random(grid.shape) < 0.05, voxel_centres_mm(grid)
    nearest = abs(points[..., None, :] - points[anchors]).sum(axis=-1).min(axis=-1)
    np.testing.assert_allclose(
        distance_mm(anchors[None], grid)[0], np.minimum(nearest, grid.extent_mm.max()), atol=1e-4
    )


def test_calibrating_finds_the_radius_of_errors_whose_spread_is_known():
    random = np.random.default_rng(0)
    local = random.normal(size=(16, 500, 2)).astype(np.float32)
    pairs = [
        {
            "local": own,
            "overall": np.zeros(1),
            "vectors": random.normal(size=(500, 3, 2)),
            "errors": np.exp(own[:, :1]) * random.normal(size=(500, 3)),
            "in_tissue": np.ones(500, bool),
        }
        for own in local
    ]
    radii = calibrating.radii_of(calibrating.calibrated(pairs, 100), pairs[0])
    assert stats.chi(3).cdf(radii / np.exp(local[0, :, 0])).mean() == pytest.approx(0.955, abs=0.02)
    assert stats.spearmanr(radii, local[0, :, 0]).statistic > 0.95

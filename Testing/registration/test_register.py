import itertools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import corelib
from corelib import ChronoRegError, Grid, Volume
from corelib.geometry.grid import centred_grid
from Testing.scenes import CENTRE_MM, interior_points, mean_distance, moved, rotation, stored_otherwise, swirl, textured


def swirl_error(fixed, moving, **options):
    points = interior_points(fixed.grid)
    return mean_distance(corelib.register(fixed, moving, **options).field.to_moving(points), swirl(points))


def phantom_error(phantom, fixed=None, moving=None, **options):
    field = corelib.register(fixed or phantom.exhale, moving or phantom.inhale, **options).field
    return mean_distance(field.to_moving(phantom.exhale_points.points_mm), phantom.inhale_points.points_mm)


@pytest.fixture(scope="module")
def plain_mm(phantom):
    """Where the default takes the phantom's points."""
    return corelib.register(phantom.exhale, phantom.inhale).field.to_moving(phantom.exhale_points.points_mm)


@pytest.fixture
def plain_error(phantom, plain_mm):
    return mean_distance(plain_mm, phantom.inhale_points.points_mm)


@pytest.mark.parametrize(
    ("preset", "limit_mm"), [("default", 0.30), ("fast", 0.33), ("accurate", 0.34), ("paper", 0.50)]
)
def test_known_motion_is_found_between_grids_that_differ_in_everything(awkward, preset, limit_mm):
    """The motion averages 3 mm; the voxels are 2 to 3 mm."""
    moving = textured(centred_grid(CENTRE_MM + 4, np.full(3, 130), np.array([2.4, 1.6, 2.0]), rotation(-50, 10, 70)))
    assert swirl_error(textured(awkward.grid, swirl), moving, preset=preset) < limit_mm


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_an_image_registered_to_itself_does_not_move(awkward, preset):
    assert abs(corelib.register(awkward, awkward, preset=preset).field.vectors_mm).max() < 1e-3


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_2d(preset):
    grid = Grid(
        shape=(91, 120), spacing_mm=(1.1, 1.4), origin_mm=(-40, 7), direction=rotation(0, 0, 30)[:2, :2] * (1, -1)
    )
    assert swirl_error(textured(grid, swirl), textured(grid), preset=preset) < (0.29 if preset == "paper" else 0.19)


@pytest.mark.parametrize("shape", [(1, 60, 70), (60, 1, 70), (60, 70, 1)])
def test_a_single_slice_moves_within_its_plane(shape):
    grid = Grid(shape=shape, spacing_mm=(1.5, 1.5, 1.5), direction=rotation(10, 20, 30))
    shift = grid.direction @ (np.array([3.0, -2, 2.5]) * (np.array(shape[::-1]) > 1))
    field = corelib.register(textured(grid, lambda points: points + shift), textured(grid)).field
    assert mean_distance(field.to_moving(interior_points(grid)), interior_points(grid) + shift) < 0.068


def test_a_sheared_grid():
    grid = Grid(
        shape=(30, 40, 44), spacing_mm=(2, 2, 2.5), direction=[[1, 0, 0], [0, 1, np.sin(0.35)], [0, 0, np.cos(0.35)]]
    )
    assert swirl_error(textured(grid, swirl), textured(grid)) < 0.2


@pytest.mark.parametrize("seed", range(12))
def test_any_sizes_give_a_finite_field(seed):
    random = np.random.default_rng(seed)
    grids = [
        Grid(
            shape=random.permutation([random.integers(2, 9), *random.integers(4, 40, 2)]),
            spacing_mm=random.uniform(0.6, 6, 3),
        )
        for _ in range(2)
    ]
    preset = ("default", "fast", "accurate", "paper")[seed % 4]
    field = corelib.register(*map(textured, grids), preset=preset).field
    assert field.grid == grids[0]
    assert np.isfinite(field.vectors_mm).all()


@pytest.mark.parametrize(("seed", "order"), list(enumerate(itertools.permutations(range(3)))))
def test_the_order_in_which_voxels_are_stored_does_not_matter(phantom, plain_mm, seed, order):
    flips = np.random.default_rng(seed).integers(0, 2, (2, 3))
    pair = stored_otherwise(phantom.exhale, order, flips[0]), stored_otherwise(phantom.inhale, order[::-1], flips[1])
    assert mean_distance(plain_mm, corelib.register(*pair).field.to_moving(phantom.exhale_points.points_mm)) < 0.01


def test_the_phantom_is_registered_to_a_quarter_of_a_voxel(plain_error):
    assert plain_error < 0.78


@pytest.mark.parametrize(
    "change", [lambda a: a * 1e-6, lambda a: a * 1e3, lambda a: a * 3e4 + 1e7, lambda a: (a + 2000).astype(np.uint16)]
)
def test_the_intensity_range_does_not_matter(phantom, plain_error, change):
    moving = Volume(change(phantom.inhale.array), phantom.inhale.grid)
    assert phantom_error(phantom, moving=moving) == pytest.approx(plain_error, abs=0.005)


@pytest.mark.parametrize("value", [np.nan, np.inf, -2048, -32768, 30000])
def test_nan_padding_and_metal_do_not_spoil_the_rest(phantom, plain_error, value):
    voxels = phantom.inhale.array.astype(np.float32)
    voxels[20:24, 44:47, 39:44] = value
    if value != 30000:
        voxels[:, :8, :14] = voxels[:, -8:, -14:] = value
    assert phantom_error(phantom, moving=Volume(voxels, phantom.inhale.grid)) < plain_error + 0.05


def test_self_similarity_alone_matches_inverted_contrast(awkward):
    fixed = Volume(-textured(awkward.grid, swirl).array, awkward.grid)
    assert swirl_error(fixed, awkward, params={"contrast_weight": 0}, init="none") < 0.25


@pytest.mark.parametrize("role", ["fixed_mask", "moving_mask"])
def test_what_lies_outside_a_mask_is_not_matched(role):
    grid = Grid(shape=(40, 40, 80), spacing_mm=(2, 2, 2))
    left = np.indices(grid.shape)[2] < 40
    halves = [textured(grid, lambda points, z=z: points + (0, 0, z)).array for z in (3, -3)]
    pair = Volume(np.where(left, *halves), grid), textured(grid)
    coarse = Grid(shape=(20, 20, 15), spacing_mm=(4, 4, 4), origin_mm=(1, 1, 1))
    plain, masked = (
        corelib.register(*pair, init="none", **options).field.vectors_mm[10:30, 10:30, :, 2].mean(axis=(0, 1))
        for options in ({}, {role: Volume(np.ones(coarse.shape), coarse)})
    )
    assert plain[[15, 65]] == pytest.approx([3, -3], abs=0.1)
    assert masked[15] == pytest.approx(3, abs=0.1)
    assert masked[65] > 0


def test_returned_params_reproduce_the_field_whatever_the_preset(phantom):
    first = corelib.register(phantom.exhale, phantom.inhale, preset="fast", params={"smoothness": 2})
    again = corelib.register(phantom.exhale, phantom.inhale, preset="paper", params=first.params)
    assert np.array_equal(first.field.vectors_mm, again.field.vectors_mm)


def test_two_threads_may_register_at_once(awkward):
    fixed = textured(awkward.grid, swirl)
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(lambda _: corelib.register(fixed, awkward).field.vectors_mm, range(2))
    assert np.array_equal(first, second)


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_progress_rises_to_one_and_cancels_by_raising(awkward, preset):
    fractions = []
    corelib.register(awkward, awkward, preset=preset, progress=lambda fraction, _: fractions.append(fraction))
    assert (np.diff(fractions) > -1e-9).all()
    assert (fractions[0], fractions[-1]) == (0, 1)

    def cancel(fraction, activity):
        if fraction > 0.3:
            raise InterruptedError(activity)

    with pytest.raises(InterruptedError, match="Optical flow"):
        corelib.register(awkward, awkward, preset=preset, progress=cancel)


def test_what_cannot_be_registered_is_refused_with_its_cause(awkward):
    def filled(value):
        return Volume(np.full(awkward.grid.shape, value), awkward.grid)

    def of(shape, spacing):
        return textured(Grid(shape=shape, spacing_mm=[spacing] * len(shape)), lambda points: points / spacing)

    for moving, options, cause in [
        (filled(7), {}, "moving image has the value 7 everywhere"),
        (filled(np.nan), {}, "nothing but NaN"),
        (awkward.array, {}, "must be a corelib.Volume"),
        (of((30, 30), 2), {}, "3D and the moving one 2D"),
        (of((1, 30, 30), 2), {}, "single slice"),
        (of((2, 2, 30), 2), {}, "at least 4 voxels"),
        (of((30, 30, 30), 0.002), {}, "units"),
        (awkward, {"fixed_mask": filled(0)}, "fixed mask is empty"),
        (awkward, {"moving_mask": moved(filled(1), shift_mm=(900, 0, 0))}, "lies outside"),
        (awkward, {"preset": "best"}, "one of default, fast"),
    ]:
        with pytest.raises(ChronoRegError, match=cause):
            corelib.register(awkward, moving, **options)


def test_a_job_that_does_not_fit_in_memory_is_refused(phantom, monkeypatch):
    monkeypatch.setattr("corelib.kernels.cpu.free_host_bytes", lambda: 10**6)
    with pytest.raises(ChronoRegError, match=r"needs about .* are free"):
        corelib.register(phantom.exhale, phantom.inhale, device="cpu")

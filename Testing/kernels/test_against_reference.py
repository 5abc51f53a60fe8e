"""Every kernel on every device, on shapes that reach the edges of its loops."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse.linalg import spsolve

from corelib.flow.chebyshev import chebyshev_steps
from corelib.kernels import ADD, DIVIDE, KEEP, MULTIPLY, SUBTRACT
from corelib.kernels.bands import Samples, linear_band, pooling_band, slope_band, spline_band
from Testing.kernels import reference

SPACING = (0.8, 1.3, 2.5)


@pytest.fixture(params=[(7, 10, 13), (1, 9, 11), (5, 1, 6), (6, 5, 1), (2, 2, 2), (2, 3, 32), (2, 3, 601)], ids=str)
def shape(request):
    return request.param


def noise(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32).astype(float)


def resizing(shape, factor, make):
    sizes = [(side, max(round(side * factor), 1)) for side in shape[::-1]]
    return tuple(make(Samples(old, new, old / new / 2 - 0.5, old / new)) for old, new in sizes)


@pytest.mark.parametrize(
    ("factor", "make"), [(0.4, lambda s: linear_band(s, 1.2)), (0.3, pooling_band), (2.3, spline_band)]
)
def test_filter(kernels, shape, factor, make):
    stack, (x, y, z) = noise(3, *shape), resizing(shape, factor, make)
    result = kernels.filter(kernels.upload(stack), x=x, y=y, z=z)
    assert_allclose(kernels.download(result), reference.filtered(stack, x, y, z), atol=1e-5)


@pytest.mark.parametrize("seed", range(24))
def test_filter_with_any_bands_and_arithmetic(kernels, seed):
    random = np.random.default_rng(seed)
    shape, makers = tuple(random.integers(1, (9, 30, 90))), (linear_band, lambda s: linear_band(s, 2.0), spline_band)
    bands = [resizing(shape, random.choice((0.3, 1, 1, 1.7)), makers[random.integers(3)])[axis] for axis in range(3)]
    stack, factor = noise(2, *shape), noise(2, *shape, seed=1) if seed % 2 else None
    plain = reference.filtered(stack if factor is None else stack * factor, *bands)
    operand = noise(1 + seed // 12, *plain.shape[1:], seed=2)
    with np.errstate(divide="ignore"):
        operation, expected = [
            (None, plain), (ADD, operand + plain), (SUBTRACT, operand - plain), (MULTIPLY, operand * plain),
            (DIVIDE, operand / plain), (KEEP, np.where(plain > 0, operand, np.nan)),
        ][seed // 2 % 6]  # fmt: skip
    given = kernels.upload(operand)
    result = kernels.filter(
        kernels.upload(stack), **dict(zip("xyz", bands, strict=True)),
        times=factor if factor is None else kernels.upload(factor),
        then=operation and (operation, given), out=given if operation and len(operand) == 2 else None,
    )  # fmt: skip
    clear = abs(plain) > 0.01
    assert_allclose(kernels.download(result)[clear], expected[clear], rtol=1e-3, atol=1e-5)


def test_filter_along_any_choice_of_axes(kernels):
    stack = noise(2, 5, 7, 20)
    for factors in itertools.product((0.2, 1, 3.1), repeat=3):
        bands = [resizing(stack.shape[1:], factor, linear_band)[axis] for axis, factor in enumerate(factors)]
        result = kernels.filter(kernels.upload(stack), **dict(zip("xyz", bands, strict=True)))
        assert_allclose(kernels.download(result), reference.filtered(stack, *bands), atol=1e-5)


@pytest.mark.parametrize("size", [2, 3, 21])
def test_slopes_are_numpys(kernels, size):
    stack = noise(2, 3, 4, size)
    expected = np.gradient(stack, 1.5, axis=3)
    for one_sided in (True, False):
        result = kernels.filter(kernels.upload(stack), x=slope_band(size, 1.5, one_sided=one_sided))
        assert_allclose(kernels.download(result), expected, atol=1e-5)
        expected[..., [0, -1]] = 0


def test_warp_adds_to_a_stack_or_into_it(kernels, shape):
    image, field, earlier = noise(2, *shape), noise(3, *shape, seed=1), noise(2, *shape, seed=2)
    once, options = reference.warp(image, np.eye(4), field, np.eye(3), None), {"field": kernels.upload(field)}
    total = kernels.warp(kernels.upload(image), shape, np.eye(4), plus=kernels.upload(earlier), **options)
    kernels.warp(kernels.upload(image), shape, np.eye(4), plus=total, out=total, **options)
    assert_allclose(kernels.download(total), earlier + 2 * once, atol=1e-3)


@pytest.mark.parametrize("seed", range(12))
def test_warp_with_any_enlargement_along_each_axis(kernels, seed):
    random = np.random.default_rng(seed)
    nodes, makers = tuple(random.integers(1, (6, 12, 40))), (linear_band, spline_band)
    bands = [resizing(nodes, random.choice((1, 1, 2.3)), makers[random.integers(4) // 3])[axis] for axis in range(3)]
    shape = tuple(band.size for band in bands[::-1])
    image, field = noise(2, *shape), noise(3, *nodes, seed=1)
    result = kernels.warp(kernels.upload(image), shape, np.eye(4), field=kernels.upload(field), bands=bands)
    expected = reference.warp(image, np.eye(4), reference.filtered(field, *bands), np.eye(3), None)
    assert_allclose(kernels.download(result), expected, atol=5e-4)


def test_warp_refuses_a_band_that_is_wider_than_a_spline(kernels):
    stack, bands = kernels.zeros(3, 9, 9, 9), resizing((9, 9, 9), 1, lambda samples: linear_band(samples, 2.0))
    with pytest.raises(ValueError, match="spline"):
        kernels.warp(stack, (9, 9, 9), np.eye(4), field=stack, bands=bands)


@pytest.mark.parametrize("outside", [None, np.nan, -7.0])
def test_warp(kernels, shape, outside):
    image, field = noise(2, *shape), noise(3, 3, 4, 6, seed=1)
    bands = tuple(spline_band(Samples(old, new, -0.2, 0.6)) for old, new in ((6, 9), (4, 8), (3, 5)))
    matrix = np.diag([*(np.array(shape[::-1]) / (9, 8, 5)), 1]) + 0.02 * noise(4, 4, seed=2)
    to_image = 0.3 * noise(3, 3, seed=3)
    result = kernels.warp(
        kernels.upload(image), (5, 8, 9), matrix,
        field=kernels.upload(field), bands=bands, vector_to_image=to_image, outside=outside,
    )  # fmt: skip
    enlarged = reference.filtered(field, *bands)
    assert_allclose(kernels.download(result), reference.warp(image, matrix, enlarged, to_image, outside), atol=5e-4)


@pytest.mark.parametrize("roughness", [0.01, 0.4, 9])
@pytest.mark.parametrize("width", [15, 16, 17, 81])
def test_warp_where_neighbours_share_their_cells_or_do_not(kernels, width, roughness):
    image, field = noise(3, 4, 5, width), roughness * noise(3, 4, 5, width, seed=1)
    result = kernels.warp(kernels.upload(image), (4, 5, width), np.eye(4), field=kernels.upload(field), outside=-7.0)
    assert_allclose(kernels.download(result), reference.warp(image, np.eye(4), field, np.eye(3), -7.0), atol=1e-4)


@pytest.mark.parametrize("wild", [np.nan, np.inf, -1e30])
def test_warp_never_reads_outside_the_image(kernels, wild):
    image, field = kernels.upload(np.full((1, 3, 4, 5), 2)), kernels.upload(np.full((3, 3, 4, 5), wild))
    assert (kernels.download(kernels.warp(image, (3, 4, 5), np.eye(4), field=field)) == 2).all()


def test_jacobian(kernels, shape):
    field, matrix = noise(3, *shape), 0.4 * noise(3, 3, seed=1)
    result = kernels.jacobian(kernels.upload(field), matrix)
    assert_allclose(kernels.download(result), reference.jacobian(field, matrix), atol=1e-4)


@pytest.mark.parametrize("factor", [1, 0.5])
def test_self_similarity(kernels, shape, factor):
    image, bands = noise(1, *shape), resizing(shape, factor, lambda samples: linear_band(samples, 0.9))
    result = kernels.self_similarity(kernels.upload(image), (3, 2, 1), bands, 0.2)
    assert_allclose(kernels.download(result), reference.self_similarity(image, (3, 2, 1), bands, 0.2), atol=1e-4)


def test_skipping_what_is_marked_changes_no_motion_tensor(kernels):
    shape, matrix = (37, 6, 41), np.eye(4) + np.eye(4, k=1) / 50
    fixed, moving, bands = noise(2, *shape), noise(2, *shape, seed=1), resizing(shape, 0.4, pooling_band)
    first, stop = np.random.default_rng(2).integers(0, 25, (2, 37, 1, 1)) + np.array([-3, 20])[:, None, None, None]
    fixed[0, np.broadcast_to((np.arange(41) < first) | (np.arange(41) >= stop), shape)] = np.nan
    fixed[0, 5, 2] = fixed[0, 20] = np.nan
    warped = kernels.warp(kernels.upload(moving), shape, matrix, outside=np.nan, marks=kernels.upload(fixed))
    whole = reference.warp(moving, matrix, np.zeros((3, *shape)), np.eye(3), np.nan)
    result = kernels.motion_tensor(kernels.upload(fixed), warped, SPACING, bands, 1.7, 0.9)
    assert np.isnan(kernels.download(warped)[0, 20]).all()
    assert_allclose(
        kernels.download(result), reference.motion_tensor(fixed, whole, SPACING, bands, 1.7, 0.9), atol=1e-4
    )


@pytest.mark.parametrize("channels", [1, 12])
def test_motion_tensor_leaves_out_what_touches_nan(kernels, shape, channels):
    fixed, warped, bands = noise(channels, *shape), noise(channels, *shape, seed=1), resizing(shape, 0.4, pooling_band)
    fixed[0, 0, 0, 0] = warped[0, -1, -1, shape[2] // 2] = np.nan
    result = kernels.motion_tensor(kernels.upload(fixed), kernels.upload(warped), SPACING, bands, 1.7, 0.9)
    expected = reference.motion_tensor(fixed, warped, SPACING, bands, 1.7, 0.9)
    assert_allclose(kernels.download(result), expected, atol=1e-4)


@pytest.mark.parametrize(
    ("factor", "make"), [(1, lambda s: linear_band(s, 1.5)), (1.6, pooling_band), (0.2, linear_band)]
)
def test_motion_tensor_with_bands_that_are_wide_enlarge_or_leave_gaps(kernels, shape, factor, make):
    fixed, warped, bands = noise(2, *shape), noise(2, *shape, seed=1), resizing(shape, factor, make)
    expected = reference.motion_tensor(fixed, warped, SPACING, bands, 1.7, 0.9)
    shares = noise(1, *expected.shape[1:], seed=2)
    result = kernels.motion_tensor(
        *map(kernels.upload, (fixed, warped)), SPACING, bands, 1.7, 0.9, kernels.upload(shares)
    )
    assert_allclose(kernels.download(result), shares * expected, atol=2e-4)


def linear_problem(kernels, shape):
    bands = resizing(shape, 1, linear_band)
    tensor = reference.motion_tensor(noise(2, *shape), noise(2, *shape, seed=1), SPACING, bands, 1, 10)
    arrays = tensor, noise(3, *shape, seed=2), 1 + noise(1, *shape, seed=3) ** 2
    system = kernels.assemble(*map(kernels.upload, arrays), (0.5, 0.2, 0.1), 0.05)
    exact = spsolve(*reference.normal_equations(*arrays, (0.5, 0.2, 0.1), 0.05))
    return system, kernels.upload(arrays[1]), exact.reshape(-1, 3).T.reshape(3, *shape)


def test_relaxation_converges_to_the_direct_solution(kernels, shape):
    system, field, exact = linear_problem(kernels, shape)
    for _ in range(8):
        field = kernels.relax(system, field, chebyshev_steps(30))
    assert_allclose(kernels.download(field), exact, atol=1e-3)


@pytest.mark.parametrize("sweeps", [1, 5, 12, 31])
def test_sweeps_in_one_call_or_slab_by_slab_are_those_of_one_call_each(kernels, monkeypatch, sweeps):
    system, field, _ = linear_problem(kernels, (7, 12, 19))
    together = kernels.download(kernels.relax(system, field, chebyshev_steps(sweeps)))
    monkeypatch.setattr(type(kernels), "most_nodes_swept_at_once", 0)
    for planes in (7, 3, 1):
        monkeypatch.setattr(type(kernels), "most_cached_nodes", planes * 12 * 19)
        assert_array_equal(kernels.download(kernels.relax(system, field, chebyshev_steps(sweeps))), together)


@pytest.mark.parametrize("rounds", [1, 4, 200])
@pytest.mark.parametrize("shape", [(9, 14, 17), (1, 20, 15)], ids=str)
def test_unfolding_is_the_plain_iteration_over_all_cells(kernels, shape, rounds):
    field = 0.5 * noise(3, *shape)
    expected, result = reference.unfolded(field, SPACING, 0.3, rounds), kernels.upload(field)
    kernels.unfold(result, kernels.zeros(1, *shape), SPACING, 0.6, 0.3, rounds)
    assert (expected != field).mean() > 0.1
    assert_allclose(kernels.download(result), expected, atol=1e-5)


def test_unfolding_begins_only_at_suspects(kernels):
    field, jacobian = np.zeros((3, 5, 6, 40)), np.ones((1, 5, 6, 40))
    field[0, 2, 3, [5, 30]], jacobian[0, 2, 3, 5] = 9, 0
    result = kernels.upload(field)
    kernels.unfold(result, kernels.upload(jacobian), SPACING, 0.6, 0.3, 200)
    assert_allclose(
        kernels.download(result)[..., :20], reference.unfolded(field, SPACING, 0.3, 200)[..., :20], atol=1e-5
    )
    assert_array_equal(kernels.download(result)[..., 20:], field[..., 20:])


def test_arithmetic_on_each_voxel(kernels, shape):
    stack = noise(3, *shape)
    assert_allclose(kernels.download(kernels.lengths(kernels.upload(stack)))[0], np.linalg.norm(stack, axis=0), 1e-6)
    stack[0, 0, 0, 0], stack[1, -1, -1, -1] = np.nan, np.inf
    both, shared = map(kernels.download, kernels.in_common(kernels.upload(stack[:1]), kernels.upload(stack[1:2])))
    assert_array_equal(shared[0], np.isfinite(stack[:2]).all(axis=0))
    assert_array_equal(both, np.where(shared, stack[:2], 0))
    kernels.rescale(scaled := kernels.copy_of(stack), -0.5, 1.5)
    assert_allclose(kernels.download(scaled), (stack.clip(-0.5, 1.5) + 0.5) / 2, atol=1e-6)
    kernels.shortfall(short := kernels.copy_of(stack), 0.5, 20)
    assert_allclose(kernels.download(short), 20 * np.maximum(0.5 - stack, 0), atol=1e-5)


@pytest.mark.parametrize("kind", [bool, np.uint8, np.int16, ">i2", np.int64, np.float32])
def test_a_copy_is_float32_and_leaves_its_original_alone(kernels, kind):
    original = np.arange(24).reshape(1, 2, 3, 4).astype(kind)[..., ::-1]
    kernels.rescale(copy := kernels.copy_of(original), 0, 46)
    assert_allclose(46 * kernels.download(copy), original.astype(float), rtol=1e-6)


def test_chebyshev_steps_beat_plain_jacobi(kernels):
    system, field, exact = linear_problem(kernels, (7, 10, 13))
    accelerated, plain = (
        abs(kernels.download(kernels.relax(system, field, steps)) - exact).mean()
        for steps in (chebyshev_steps(12), np.tile([1.0, 0.0], (12, 1)))
    )
    assert accelerated < plain


@pytest.mark.parametrize("sweeps", [1, 7, 200])
def test_the_papers_iteration(kernels, shape, sweeps):
    fixed, warped, field = 100 * noise(1, *shape), 100 * noise(1, *shape, seed=1), noise(3, *shape, seed=2)
    warped[0, 0, 0, 0] = np.nan
    weights = (0.25, 0.15, 0.1)
    constraint = kernels.brightness_constraint(*map(kernels.upload, (fixed, warped, field)), SPACING, 40)
    result = kernels.jacobi(constraint, kernels.upload(field), weights, sweeps)
    assert_allclose(
        kernels.download(result), reference.horn_schunck(fixed, warped, field, SPACING, 40, weights, sweeps), atol=1e-4
    )


def test_no_smoothness_on_a_flat_image_leaves_the_field_alone(kernels):
    flat, field = kernels.upload(np.ones((1, 4, 5, 6))), kernels.upload(np.full((3, 4, 5, 6), 0.5))
    constraint = kernels.brightness_constraint(flat, flat, field, SPACING, 0)
    assert_allclose(kernels.download(kernels.jacobi(constraint, field, [1 / 6] * 3, 3)), 0.5, atol=1e-6)


def test_the_gain_of_a_match_is_bounded_and_nothing_where_unknown(kernels):
    fixed, first, second = np.random.default_rng(0).normal(0, 2, (3, 1, 3, 5, 7)).astype(np.float32)
    fixed[0, 0, 0, 0] = first[0, 1, 2, 3] = second[0, 2, 4, 6] = np.nan
    before, after = (1 / (1 / (image - fixed) ** 2 + 1 / 1.5) for image in (first, second))
    gain = kernels.download(kernels.match_gain(*map(kernels.upload, (fixed, first, second)), 1.5))
    assert_allclose(gain, np.nan_to_num(before - after), atol=1e-6)

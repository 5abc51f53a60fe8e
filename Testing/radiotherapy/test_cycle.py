"""The cycle, the time weights, the robust mean, the margin and the energy transfer, against plain answers."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage

from corelib import DisplacementField, Grid, Volume
from corelib.geometry.composing import matrix_field
from corelib.geometry.grid import centred_grid, voxel_centres_mm
from corelib.geometry.structures import Structure, boxed
from corelib.progress import silent
from corelib.radiotherapy.cycle import outwards
from corelib.radiotherapy.energy_transfer import joules_in, transferred
from corelib.radiotherapy.margins import expanded
from corelib.radiotherapy.mid_position import breath_images, mid_position
from corelib.radiotherapy.steadying import Steadier
from corelib.radiotherapy.time_weights import usual_weights
from corelib.registration.methods import method_of
from corelib.registration.pair import ImagePair
from corelib.settings.registration import RegistrationSettings
from Testing.scenes import rotation

GRID = centred_grid(np.zeros(3), np.array([160.0, 160, 300]), np.full(3, 6.0), np.eye(3))
POINTS = voxel_centres_mm(GRID)
BODY = np.hypot(POINTS[..., 0], POINTS[..., 1]) < 65


def smooth_noise(random, shape, sigma):
    noise = ndimage.gaussian_filter(random.normal(size=shape), sigma, axes=(0, 1, 2))
    return noise / noise.std()


def steadied(fields):
    steadier = Steadier(Volume(BODY, GRID))
    fields = [DisplacementField(vectors, GRID) for vectors in fields]
    corrections, artefacts = zip(*steadier.corrections(list(map(steadier.motion, fields))), strict=True)
    return np.array([own.vectors_mm for own in map(steadier.corrected, fields, corrections)]), artefacts


@pytest.mark.parametrize("seed", range(2))
def test_steadying_keeps_loops_and_uneven_breaths_and_mends_a_missorted_slab(seed):
    random = np.random.default_rng(seed)
    lags = np.array([0.15, 0.15, 0]) + 0.04 * smooth_noise(random, (*GRID.shape, 1), 8)
    sizes = np.array([1, 4, 14]) * (1 + 0.2 * smooth_noise(random, (*GRID.shape, 3), 8))
    true = np.array([sizes * np.sin(np.pi * (at / 10 - lags)) ** 6 * random.uniform(0.85, 1.15) for at in range(10)])
    true = true[1:] - true[0]
    found = true + [0.3 * smooth_noise(random, (*GRID.shape, 3), 1.5) for _ in true]

    def error(fields, where=BODY):
        return np.linalg.norm(fields - true, axis=-1)[:, where].mean(axis=1)

    assert error(steadied(true)[0]).max() < 0.05
    clean, artefacts = steadied(found)
    assert not any(artefacts)
    assert error(clean).mean() < 0.85 * error(found).mean()
    assert (error(clean) < error(found)).all()
    slab = BODY & (abs(POINTS[..., 2] + 30) < 10)
    found[2, slab] += (0, 0, 5)
    mended, artefacts = steadied(found)
    assert [len(own) for own in artefacts] == [0, 0, 1, 0, 0, 0, 0, 0, 0]
    assert_allclose(artefacts[2][0].heights_mm, (-40, -20), atol=16)
    assert error(mended, slab)[2] < 0.35 * error(found, slab)[2]


def test_a_correction_never_folds_a_field():
    steadier, still = Steadier(Volume(BODY, GRID)), DisplacementField(0 * POINTS, GRID)
    correction = steadier.motion(DisplacementField(0 * POINTS + (1, 0, 0), GRID))
    correction[2, 15, 8, 8] = 60
    field = steadier.corrected(still, correction)
    assert field.jacobian().array.min() > 0
    assert np.median(field.vectors_mm[..., 0]) == pytest.approx(1)


def test_a_neighbours_field_leads_to_a_motion_that_is_lost_without_it():
    assert list(outwards("abcdef", "e")) == [("f", None), ("a", "f"), ("b", "a"), ("d", None), ("c", "d")]
    grid = Grid(shape=(24, 24, 24), spacing_mm=(3, 3, 3), direction=rotation(0, 0, 90)[:3, :3])
    texture = smooth_noise(np.random.default_rng(0), (24, 24, 31), 1.2)
    pair, shift_mm = (
        ImagePair(Volume(texture[..., 7:], grid), Volume(texture[..., :24], grid)),
        21 * grid.direction[:, 0],
    )
    method = method_of(RegistrationSettings("fast", init="none", device="cpu", data_term="same-contrast"))
    guess = DisplacementField(np.broadcast_to(0.85 * shift_mm, (*grid.shape, 3)), grid)
    alone, led = (method.register_from_guess(pair, own, silent).field.vectors_mm[:, :, :12] for own in (None, guess))
    assert np.median(np.linalg.norm(led - shift_mm, axis=-1)) < 0.5
    assert np.median(np.linalg.norm(alone - shift_mm, axis=-1)) > 5


@pytest.mark.parametrize(
    ("names", "weights"),
    [
        ("00 01 02 03", [1, 1, 1, 1]),
        ("30 40 50 60 70 80", [1] * 6),
        ("00 12 25 37 50 62 75 87", [1] * 8),
        ("00 20 40 80", [20, 20, 30, 30]),
        ("00 25 50 75 100", [1, 2, 2, 2, 1]),
        ("inhale exhale", [1, 1]),
    ],
)
def test_phase_bins_reach_halfway_to_their_neighbours(names, weights):
    assert_allclose(usual_weights(names.split()), np.divide(weights, sum(weights)))


def test_amplitude_bins_last_as_long_as_in_a_usual_breath(caplog):
    times = np.linspace(0, 1, 100_000, endpoint=False)
    ways = np.where(times < 0.5, 0, 2) + np.where(times < 0.5, 1, -1) * np.sin(np.pi * times) ** 4
    counts = np.bincount(np.round(4 * ways).astype(int) % 8)
    found = usual_weights(["00in", "25in", "50in", "75in", "100in", "75ex", "50ex", "25ex"])
    assert_allclose(found, counts / len(times), atol=1e-4)
    assert "--time-weights" in caplog.text


def test_two_wrong_phases_and_unknown_voxels_leave_no_trace():
    random, grid = np.random.default_rng(0), Grid(shape=(9, 8, 7), spacing_mm=(1, 1, 1))
    stack, weights = random.normal(size=(10, *grid.shape)), random.dirichlet(np.full(10, 5.0))
    stack[[2, 7], 4] += 900
    still, names = matrix_field(np.eye(4), grid), list("abcdefghij")

    def images():
        phases = [(name, Volume(values, grid), still) for name, values in zip(names, stack, strict=True)]
        return breath_images(mid_position(grid, [(still, 1.0)]), phases, dict(zip(names, weights, strict=True)), {})

    found, ranked = images(), np.sort(stack, axis=0)
    assert_allclose(found.mid_position.array, np.tensordot(weights, stack.clip(ranked[2], ranked[-3]), 1), atol=1e-4)
    assert abs(found.mid_position.array).max() < 2 < 50 < found.average.array[4].min()
    stack[1:, 0] = np.nan
    assert_allclose(images().mid_position.array[0], stack[0, 0], atol=1e-5)


@pytest.mark.parametrize("seed", range(4))
def test_a_margin_is_an_ellipsoid_in_the_patients_axes(seed):
    random = np.random.default_rng(seed)
    direction = np.eye(3)[random.permutation(3)] * random.choice([-1, 1], 3)
    grid = Grid(shape=(15, 16, 17), spacing_mm=random.uniform(1, 3, 3), direction=direction)
    inside, margins = random.random(grid.shape) < 0.002, random.uniform(1, 7, 3)
    structure = Structure(name="ITV", number=1, colour=(1, 0, 0), coverage=boxed(inside, grid))
    points = voxel_centres_mm(grid)
    gaps = (abs(points[..., None, :] - points[inside]) - abs(direction) @ grid.spacing_mm / 2).clip(0)
    assert_array_equal(
        expanded(structure, grid, margins).on(grid), np.linalg.norm(gaps / margins, axis=-1).min(-1) <= 1
    )


@pytest.mark.parametrize("stretch", [1.0, 0.8, 1.3, 2.0])
def test_energy_and_mass_arrive_as_when_small_pieces_are_pushed(stretch):
    """Lung beside tissue, with the dose changing across them."""
    random, source = np.random.default_rng(1), Grid(shape=(48, 5, 6), spacing_mm=(2, 2, 2))
    density = np.where(np.arange(48) % 8 < 4, 1.0, 0.2)[:, None, None] * np.ones(source.shape)
    dose = np.pad(random.uniform(20, 60, 32), 8)[:, None, None] * np.ones(source.shape)
    grid, matrix = Grid(shape=(60, 5, 6), spacing_mm=(2, 2, 2)), np.diag([1, 1, stretch, 1.0])
    matrix[2, 3] = 0.7
    field = matrix_field(matrix, grid)
    found = transferred(Volume(dose, source), Volume(density, source), field)
    assert joules_in(found.dose, found.density) == pytest.approx((dose * density).sum() * 8e-6, rel=0.01)
    pieces = (np.arange(4800) + 0.5) / 100 - 0.5
    landing = np.round((2 * pieces - 0.7) / stretch / 2).astype(int).clip(0)
    energy, mass = (np.bincount(landing, values[:, 0, 0].repeat(100)) for values in (dose * density, density))
    pushed, count = energy / mass, min(len(mass), 60)
    ours, plain = (
        abs(own.array[:count, 2, 2] - pushed[:count]).mean() for own in (found.dose, field.warp(Volume(dose, source)))
    )
    assert ours < 0.5 * plain

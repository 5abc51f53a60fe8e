"""A textured cylinder that slides along its axis inside a textured block."""

import json
from functools import cache

import numpy as np
import pytest
from scipy import ndimage

import corelib
from corelib.flow.evening import evened
from corelib.flow.fine_folding import finely_unfolded
from corelib.flow.layer import Layer
from corelib.geometry.grid import respaced, voxel_centres_mm
from corelib.kernels import cpu_kernels
from corelib.settings.flow import PRESETS, given_values, overridden, parameter_values
from Testing.benchmarks.sliding import OFF, deep_breath, livers
from Testing.benchmarks.uncertainty import TISSUES, at

GRID = corelib.Grid(shape=(64, 48, 48), spacing_mm=(4, 4, 4))
RADIUS_MM = 84
DEPTH_MM = RADIUS_MM - np.hypot(*np.moveaxis(voxel_centres_mm(GRID) - GRID.centre_mm, -1, 0)[:2])


@cache
def piston(slip_voxels=6, seed=0):
    texture = 2000 * ndimage.gaussian_filter(
        np.random.default_rng(seed).normal(size=GRID.shape), (2, 1, 1), mode="wrap"
    )
    return corelib.Volume(np.where(DEPTH_MM > 0, np.roll(texture, -slip_voxels, 0), texture), GRID), corelib.Volume(
        texture, GRID
    )


def errors_mm(field, slip_voxels=6):
    """Inside and outside, from a voxel and a half off the surface, and away from the ends."""
    errors = np.linalg.norm(field.vectors_mm - (DEPTH_MM > 0)[..., None] * [0, 0, 4 * slip_voxels], axis=-1)[10:-10]
    return [errors[side * DEPTH_MM[10:-10] > 6].mean() for side in (1, -1)]


@pytest.mark.parametrize(("slip_voxels", "seed"), [(6, 0), (-5, 1)])
def test_both_sides_are_right_and_nothing_folds(slip_voxels, seed):
    field = corelib.register(*piston(slip_voxels, seed)).field
    assert max(errors_mm(field, slip_voxels)) < 1
    assert field.jacobian().array.min() > 0


def test_without_sliding_one_side_is_dragged():
    assert max(errors_mm(corelib.register(*piston(), params=OFF).field)) > 1.2


def test_a_region_places_a_surface_that_the_images_do_not_show():
    flat = abs(DEPTH_MM - 16) < 16
    pair = [corelib.Volume(np.where(flat, 0, image.array), GRID) for image in piston()]
    region = corelib.Volume(DEPTH_MM > 0, GRID)
    found, given = (corelib.register(*pair, sliding_region=one).field for one in (None, region))
    assert max(errors_mm(given)) < min(2, max(errors_mm(found)) / 2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"preset": "paper"}, "let nothing slide"),
        ({"params": OFF}, "let nothing slide"),
        ({"sliding_structure": "liver"}, "no structure 'liver'. It has 1"),
        ({"sliding_region": corelib.Volume(np.ones(GRID.shape), GRID)}, "covers all"),
        ({"sliding_region": corelib.Volume(np.zeros(GRID.shape), GRID)}, "not empty"),
        ({"sliding_region": None, "sliding_structure": "1"}, "no sliding region"),
    ],
)
def test_a_region_that_cannot_be_used_is_refused(options, message):
    with pytest.raises(corelib.ChronoRegError, match=message):
        corelib.register(*piston(), **{"sliding_region": corelib.Volume(DEPTH_MM > 0, GRID)} | options)


def test_a_region_that_does_not_slide_is_named(caplog):
    corelib.register(*piston(0), sliding_region=corelib.Volume(DEPTH_MM > 0, GRID))
    assert "sliding region was not used" in caplog.text


def test_the_command_takes_one_structure_of_a_file(tmp_path):
    from corelib.tasks import TASKS

    labels = corelib.Volume((2 * (DEPTH_MM > 0) + (DEPTH_MM < -20)).astype(np.uint8), GRID)
    paths = {name: tmp_path / f"{name}.nrrd" for name in ("fixed", "moving", "sliding_region")}
    for image, path in zip((*piston(), labels), paths.values(), strict=True):
        corelib.write_volume(image, path)
    TASKS["register"].load()(**TASKS["register"].bind(**paths, sliding_structure="2", out=tmp_path / "out"))
    record = json.loads((tmp_path / "out/result.json").read_text())
    assert max(errors_mm(corelib.read_field(tmp_path / "out"))) < 0.6
    assert record["inputs"]["fixed"]["sliding_region"] == str(paths["sliding_region"])


@pytest.mark.parametrize("shape", [(20, 22, 24), (1, 30, 24)])
@pytest.mark.parametrize("seed", range(3))
def test_unfolding_leaves_no_fold_and_nothing_else_changed(shape, seed):
    nodes, vectors = corelib.Grid(shape=shape, spacing_mm=(2, 3, 2.5)), np.zeros((3, *shape), np.float32)
    vectors[:2, :, 2:6] = np.random.default_rng(seed).normal(0, 4, (2, shape[0], 4, shape[2]))
    layer, voxels = Layer(cpu_kernels(), vectors, nodes), respaced(nodes, (1, 1, 2.5))
    before, after = (
        corelib.DisplacementField(np.moveaxis(one.at(voxels), 0, -1), voxels)
        for one in (layer, finely_unfolded(layer.holding(vectors.copy()), voxels))
    )
    assert before.jacobian().array.min() < 0 < after.jacobian().array.min()
    assert not after.vectors_mm[:, 45:].any()


def test_evening_takes_mottle_out_of_the_volume_but_leaves_shear_and_growth():
    nodes = corelib.Grid(shape=(24, 24, 24), spacing_mm=(5, 5, 5))
    x, _, z = np.moveaxis(voxel_centres_mm(nodes), -1, 0)
    plain = np.stack([0.1 * x, 0 * x, 10 * np.tanh((x - 60) / 5)]).astype(np.float32)
    ripple = np.stack([0 * z, 0 * z, 0.2 * np.sin(z * np.pi / 10)]).astype(np.float32)
    kept, rippled = (evened(Layer(cpu_kernels(), one, nodes), 8.4).vectors for one in (plain, plain + ripple))
    assert abs(kept - plain).max() < 1e-3
    assert (rippled - plain)[2, 4:-4].std() < 0.35 * ripple[2].std()


def test_a_complete_old_file_leaves_the_later_features_off():
    later = {"data_term", *OFF}
    old = {name: value for name, value in parameter_values(PRESETS["accurate"]).items() if name not in later}
    assert parameter_values(overridden(PRESETS["default"], old)) == old | OFF | {"data_term": "same-contrast"}
    assert given_values(overridden(PRESETS["accurate"], OFF)) == old


def test_a_search_that_began_before_there_was_sliding_resumes_without_it(tmp_path):
    points = GRID.centre_mm + np.random.default_rng(0).uniform(-30, 30, (5, 3))
    marks = {"fixed_landmarks": corelib.Landmarks(points), "moving_landmarks": corelib.Landmarks(points + [0, 0, 24])}
    options = {"evaluations": 2, "checkpoint": tmp_path / "trials.jsonl", **marks}
    begun = corelib.tune(*piston(), params=OFF, **options)
    assert "sliding_rounds" not in (tmp_path / "trials.jsonl").read_text()
    assert corelib.tune(*piston(), **options).params == begun.params


@pytest.mark.usefixtures("data")
def test_a_deep_breath_is_right_all_over_the_body_and_within_its_radius():
    pair = deep_breath()
    result = corelib.register(pair.fixed, pair.moving)
    errors = pair.errors_mm(field := result.field)
    assert (errors["lung"] <= 0.65, errors["bone"] <= 1, errors["body"] <= 2) == (True,) * 3, errors
    assert field.jacobian().array.min() > 0

    radii = at(corelib.assess(pair.fixed, pair.moving, result).radius, pair.fixed_mm)
    held = np.linalg.norm(field.to_moving(pair.fixed_mm) - pair.moving_mm, axis=1) <= radii
    assert [0.9 <= held[pair.kinds == tissue].mean() <= 0.99 for tissue in TISSUES] == [True] * 3
    assert np.median(radii[pair.kinds == "lung"]) <= 2


@pytest.mark.usefixtures("data")
def test_real_livers_are_right_inside_and_outside():
    assert (
        np.mean([pair.errors_mm(corelib.register(pair.fixed, pair.moving).field)["body"] for pair in livers()]) <= 1.8
    )

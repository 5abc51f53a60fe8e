"""Air and settled nodes are left out, and the result stays."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import ndimage

import corelib
from corelib.flow.layer import Layer, tiling_nodes
from corelib.flow.skipping import Linearisation
from corelib.flow.terms import Channels, Term
from corelib.geometry.grid import voxel_centres_mm
from corelib.kernels import Kernels
from corelib.settings.flow import PRESETS, overridden, parameter_values
from Testing.scenes import swirl, textured

GRID = corelib.Grid(shape=(30, 90, 100), spacing_mm=(3, 3, 3))


def skipped_share(monkeypatch, *pair, **params):
    """The field, and the largest part of a warp that was marked."""
    shares, warp = [0], Kernels.warp

    def counting(kernels, *arguments, marks=None, **options):
        shares.append(0 if marks is None else np.isnan(marks[0]).mean())
        return warp(kernels, *arguments, marks=marks, **options)

    with monkeypatch.context() as patched:
        patched.setattr(Kernels, "warp", counting)
        return corelib.register(*pair, params={"settled_step": 0, **params}, device="cpu").field, max(shares)


def test_the_air_round_a_body_is_skipped_and_the_body_is_as_right(monkeypatch):
    points, random = voxel_centres_mm(GRID), np.random.default_rng(0)

    def scan(motion):
        inside = np.linalg.norm((motion(points) - GRID.centre_mm)[..., :2], axis=-1) < 70
        texture = textured(GRID, motion).array
        tissue = 500 + 500 * (texture - texture.min()) / np.ptp(texture)
        return corelib.Volume(inside * tissue - 1000 + random.normal(0, 5, GRID.shape), GRID), inside

    (fixed, body), (moving, _) = scan(swirl), scan(lambda same: same)
    (field, share), (whole, none) = (
        skipped_share(monkeypatch, fixed, moving, **own) for own in ({}, {"air_margin": 0})
    )
    error, before = (
        np.linalg.norm(one.to_moving(points[body]) - swirl(points[body]), axis=1) for one in (field, whole)
    )
    assert share > 0.5
    assert none == 0
    assert error.mean() < before.mean() + 0.02


def test_dark_lung_is_not_air(monkeypatch):
    """Emphysema, with a vessel every 15 mm, beside a wall."""
    voxels = np.full(GRID.shape, -1000.0)
    voxels[::5, ::5], voxels[..., :10] = 0, 0
    lung = corelib.Volume(voxels, GRID)
    assert skipped_share(monkeypatch, lung, lung)[1] == 0


@pytest.mark.parametrize("node_mm", [3.0, 4.2, 7.0])
def test_nodes_that_moved_are_linearised_afresh_and_the_others_keep_their_equations(kernels, node_mm):
    grid, random = corelib.Grid(shape=(12, 20, 50), spacing_mm=(2, 2, 3)), np.random.default_rng(0)
    stacks = ndimage.gaussian_filter(random.normal(size=(2, 3, *grid.shape)), (0, 0, 1.5, 1.5, 1.5))
    term, nodes = Term(*(Channels(grid, kernels.upload(own)) for own in stacks)), tiling_nodes(grid, grid, node_mm)
    moves = random.random(nodes.shape) < 0.01
    steps = np.where(moves, 0.6, random.uniform(-0.2, 0.2, (3, *nodes.shape)))
    first, second = (Layer(kernels, kernels.upload(own), nodes) for own in (0 * steps, steps))
    lazy = Linearisation(term, None, 0.5)
    old, found = (kernels.download(lazy.about(layer)) for layer in (first, second))
    assert_allclose(found[:, moves], kernels.download(second.tensor(term, None))[:, moves], atol=1e-8)
    matrices = old[[0, 3, 4, 3, 1, 5, 4, 5, 2]].reshape(3, 3, *nodes.shape)
    seen = ndimage.gaussian_filter(steps, (0, 0.65, 0.65, 0.65), mode="nearest", radius=2)
    carried = np.concatenate([old[:6], old[6:] + np.einsum("ab...,b...->a...", matrices, seen)])
    assert_allclose(found[:, ~moves], carried[:, ~moves], atol=1e-8)
    assert_allclose(kernels.download(lazy.about(second))[:, moves], found[:, moves], atol=1e-3)


def test_parameters_from_before_skip_nothing():
    stored = {name: value for name, value in parameter_values(PRESETS["default"]).items() if name != "air_margin"}
    del stored["settled_step"]
    parameters = overridden(PRESETS["default"], stored)
    assert (parameters.air_margin, parameters.settled_step, parameters.sliding_rounds) == (0, 0, 4)

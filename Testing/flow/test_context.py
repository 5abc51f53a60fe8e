import numpy as np
import pytest
from numpy.testing import assert_array_equal

import corelib
from corelib.flow import SolverContext
from corelib.progress import silent
from corelib.registration.methods import method_of
from corelib.registration.pair import ImagePair
from corelib.settings.flow import PRESETS, overridden
from corelib.settings.registration import RegistrationSettings
from corelib.settings.tuning import SPACES
from Testing.scenes import mean_distance, swirl, textured


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_what_is_shared_changes_no_result(awkward, preset):
    settings, random, shared = RegistrationSettings(preset, device="cpu"), np.random.default_rng(0), SolverContext(1e9)
    method = method_of(settings)
    pair = method.prepare(ImagePair(textured(awkward.grid, swirl), awkward), silent)[0]
    for name, values in SPACES[settings.parameters.method].items():
        for position in (0, random.random()):
            parameters = overridden(settings.parameters, {name: values.at(position)})
            flows = (
                method.flow(method.kernels, pair.images, parameters, cuts, silent) for cuts in (shared, SolverContext())
            )
            assert_array_equal(*(flow.vectors for flow in flows))


def test_what_was_used_longest_ago_is_dropped_first():
    context, made = SolverContext(spare_bytes=20), []
    for key in "abacab":
        context.shared(key, lambda key=key: made.append(key) or np.zeros(10, np.uint8), lambda array: [array])
    assert made == list("abcb")


@pytest.mark.parametrize(
    ("preset", "hasty", "limit_mm"), [("default", False, 0.01), ("default", True, 0.0115), ("paper", False, 0.043)]
)
def test_a_focused_flow_is_nearly_the_whole_one_at_its_points(preset, hasty, limit_mm):
    grid = corelib.Grid(shape=(50, 80, 90), spacing_mm=(2, 2, 2))
    method = method_of(RegistrationSettings(preset, device="cpu"))
    pair = method.prepare(ImagePair(textured(grid, swirl), textured(grid)), silent)[0]
    points = np.random.default_rng(0).uniform(40, 70, (20, 3))
    flows = [
        method.flow(method.kernels, pair.images, PRESETS[preset], context, silent)
        for context in (SolverContext(focus_mm=points, rough=True, hasty=hasty), SolverContext())
    ]
    assert 0 < mean_distance(*(flow.to_moving(method.kernels, points, grid) for flow in flows)) < limit_mm

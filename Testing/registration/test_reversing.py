"""Sharing the prepared images between both directions must change neither field."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import corelib
from corelib.kernels.interface import Kernels
from corelib.progress import silent
from corelib.registration.methods import method_of
from corelib.registration.pair import ImagePair
from corelib.settings.registration import RegistrationSettings
from Testing.scenes import moved, rotation


@pytest.mark.parametrize("preset", ["default", "fast", "paper"])
@pytest.mark.parametrize("place", ["same grid", "little memory", "moved"])
def test_both_fields_are_those_of_separate_registrations(coarse_phantom, monkeypatch, preset, place):
    phantom = coarse_phantom
    voxels = phantom.exhale.array.astype(np.float32)
    voxels[20:23, 30:33, 20:24] = np.nan
    fixed, mask = corelib.Volume(voxels, phantom.exhale.grid), phantom.exhale_lungs
    moving = moved(phantom.inhale, rotation(0, 5, 9), (20, 0, -10)) if place == "moved" else phantom.inhale
    if place == "little memory":
        monkeypatch.setattr("corelib.registration.methods.flow.FlowMethod._spare_bytes", lambda *_: 6 * voxels.nbytes)
    options = {"preset": preset, "init": "auto" if place == "moved" else "none"}
    solution = method_of(RegistrationSettings(**options)).solve_reversibly(ImagePair(fixed, moving, mask), silent)
    result, reverse = solution.result, solution.reverse
    assert_array_equal(
        result.field.vectors_mm, corelib.register(fixed, moving, fixed_mask=mask, **options).field.vectors_mm
    )
    expected = corelib.register(moving, fixed, moving_mask=mask, **options).field
    if place == "same grid":
        monkeypatch.setattr(Kernels, "self_similarity", None)
    assert_array_equal(reverse(silent).vectors_mm, expected.vectors_mm)


def test_nan_is_blamed_only_on_the_image_that_has_it(awkward, caplog):
    voxels = awkward.array.copy()
    voxels[0, 0, :3] = np.nan
    moving = corelib.Volume(voxels, awkward.grid)
    method_of(RegistrationSettings()).solve_reversibly(ImagePair(awkward, moving), silent).reverse(silent)
    assert [message[:22] for message in caplog.messages if "NaN" in message] == ["The moving image has 3"]

"""`register`, by any method."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from corelib.files import AnyPath
from corelib.geometry import Volume
from corelib.progress import Progress, silent
from corelib.registration.methods import method_of
from corelib.registration.pair import ImagePair
from corelib.registration.result import Registration
from corelib.settings.registration import RegistrationSettings

if TYPE_CHECKING:
    from corelib.learned.model import Model


def register(
    fixed: Volume,
    moving: Volume,
    *,
    preset: str = RegistrationSettings.preset,
    params: Mapping[str, Any] | None = None,
    model: "Model | AnyPath | None" = None,
    refine: bool = False,
    fixed_mask: Volume | None = None,
    moving_mask: Volume | None = None,
    init: str = RegistrationSettings.init,
    device: str = RegistrationSettings.device,
    progress: Progress | None = None,
    **options: Any,
) -> Registration:
    """Find where each point of `fixed` lies in `moving`.

    `params` replaces single values of the preset. Only voxels where a mask is positive are matched.
    A `model`, or its folder, takes the place of optical flow, and `refine` optimises its field for this pair.
    `progress(fraction, activity)` is called along the way, and cancels by raising.

        result = corelib.register(fixed, moving, params={"smoothness": 1.0})
        warped = result.field.warp(moving)
    """
    settings = RegistrationSettings(preset, init, device, params or {}, model, refine, **options)
    return method_of(settings).solve(ImagePair(fixed, moving, fixed_mask, moving_mask), progress or silent).result

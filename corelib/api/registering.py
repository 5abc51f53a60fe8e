"""`register`, by any method."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Protocol, runtime_checkable

from numpy.typing import ArrayLike

from corelib.api.fields import FieldLike
from corelib.api.pairs import LandmarksLike, pair_from, points_from, remember_images, start_from, structures_on
from corelib.api.structures import StructuresLike
from corelib.api.wording import listing
from corelib.errors import ChronoRegError
from corelib.files import AnyPath
from corelib.geometry.volume import ImageLike
from corelib.progress import Progress, silent
from corelib.registration.guiding.guides import guides_of
from corelib.registration.methods import method_of
from corelib.registration.result import Registration
from corelib.registration.sliding_region import sliding_region_of
from corelib.settings.checking import check_options, checked
from corelib.settings.declaring import options_of
from corelib.settings.registration import RegistrationSettings


@runtime_checkable
class TrainedModel(Protocol):
    """A `corelib.curriculum.Model`, whose own class would import torch."""

    @property
    def network(self) -> Any: ...

    @property
    def description(self) -> Any: ...


@listing({name: one for name, one in options_of(RegistrationSettings).items() if name != "isocentre"}, "register")
@checked
def register(
    fixed: ImageLike,
    moving: ImageLike,
    *,
    preset: str = RegistrationSettings.preset,
    params: Mapping[str, Any] | None = None,
    model: TrainedModel | AnyPath | None = None,
    refine: bool = False,
    fixed_mask: ImageLike | None = None,
    moving_mask: ImageLike | None = None,
    init: str | ArrayLike | FieldLike = RegistrationSettings.init,
    fixed_guides: LandmarksLike | None = None,
    moving_guides: LandmarksLike | None = None,
    fixed_guide_structures: StructuresLike | None = None,
    moving_guide_structures: StructuresLike | None = None,
    sliding_region: StructuresLike | None = None,
    device: str = RegistrationSettings.device,
    progress: Progress | None = None,
    **options: Any,
) -> Registration:
    """Find where each point of `fixed` lies in `moving`.

    An image or a mask is a Volume, a path, or a SimpleITK or nibabel image; `as_volume` makes one of an array.
    `params` replaces single values of the preset. Only voxels where a mask is positive are matched.
    A `model`, or its folder, takes the place of optical flow, and `refine` optimises its field for this pair.
    `init` may be a matrix, a field or its path. Guides are points or structures that pull the field to their partners.
    A `sliding_region`, a mask or structures of `fixed`, moves as one organ and may slide past the rest.
    `options` are the command's others, such as `transform="rigid"`.
    `progress(fraction, activity)` is called along the way, and cancels by raising.

        result = corelib.register(fixed, moving, params={"smoothness": 1.0})
        warped = result.field.warp(moving)
    """
    check_options(options, options_of(RegistrationSettings))
    settings = RegistrationSettings(preset, "none", device, params or {}, model, refine, **options)
    if settings.isocentre is not None:
        raise ChronoRegError("register takes no isocentre.", "Give it to rigid_parameters, with the result's matrix.")
    pair = pair_from(fixed, moving, fixed_mask, moving_mask)
    name, start = start_from(init, pair)
    settings = replace(settings, init=name)
    guiding = [
        structures_on(pair, "fixed", "fixed_guide_structures", fixed_guide_structures),
        structures_on(pair, "moving", "moving_guide_structures", moving_guide_structures),
    ]
    guides = guides_of(points_from(pair, fixed_guides, moving_guides), guiding, settings)
    if not (parts := structures_on(pair, "fixed", "sliding_region", sliding_region)) and sliding_region is not None:
        raise ChronoRegError("sliding_region must be a mask that is not empty.")
    pair = replace(pair, start=start, guides=guides, sliding_region=sliding_region_of(parts, pair.fixed.grid, settings))
    result = method_of(settings).solve(pair, progress or silent).result
    remember_images(result, pair)
    return result

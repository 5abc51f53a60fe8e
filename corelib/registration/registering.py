"""`register`, by any method."""

from collections.abc import Mapping
from dataclasses import replace
from os import PathLike
from typing import TYPE_CHECKING, Any

from numpy.typing import ArrayLike

from corelib.errors import ChronoRegError
from corelib.files import AnyPath
from corelib.geometry import DisplacementField, Landmarks, Volume
from corelib.geometry.structures import from_labels
from corelib.progress import Progress, silent
from corelib.registration.guiding.guides import guides_of
from corelib.registration.methods import method_of
from corelib.registration.pair import ImagePair
from corelib.registration.result import Registration
from corelib.registration.sliding_region import sliding_region_of
from corelib.settings.registration import INITS, RegistrationSettings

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
    init: str | ArrayLike | DisplacementField = RegistrationSettings.init,
    fixed_guides: Landmarks | None = None,
    moving_guides: Landmarks | None = None,
    fixed_guide_structures: Volume | None = None,
    moving_guide_structures: Volume | None = None,
    sliding_region: Volume | None = None,
    device: str = RegistrationSettings.device,
    progress: Progress | None = None,
    **options: Any,
) -> Registration:
    """Find where each point of `fixed` lies in `moving`.

    `params` replaces single values of the preset. Only voxels where a mask is positive are matched.
    A `model`, or its folder, takes the place of optical flow, and `refine` optimises its field for this pair.
    `init` may be a matrix or a field. Guides are points or label maps that pull the field to their partners.
    A `sliding_region`, a mask or label map of `fixed`, moves as one organ and may slide past the rest.
    `options` are the command's others, such as `transform="rigid"`.
    `progress(fraction, activity)` is called along the way, and cancels by raising.

        result = corelib.register(fixed, moving, params={"smoothness": 1.0})
        warped = result.field.warp(moving)
    """
    name, start = named_or_given(init)
    settings = RegistrationSettings(preset, name, device, params or {}, model, refine, **options)
    if settings.isocentre is not None:
        raise ChronoRegError("register takes no isocentre.", "Give it to rigid_parameters, with the result's matrix.")
    points, labels = (fixed_guides, moving_guides), (fixed_guide_structures, moving_guide_structures)
    if not all(
        side is None or isinstance(side, kind)
        for kind, sides in ((Landmarks, points), (Volume, labels))
        for side in sides
    ):
        raise ChronoRegError("Guides must be corelib.Landmarks, and guide structures label maps as corelib.Volume.")
    guides = guides_of(points, [list(from_labels(side)) if side else [] for side in labels], settings)
    pair = ImagePair(fixed, moving, fixed_mask, moving_mask, start=start, guides=guides)
    if sliding_region is not None and not (isinstance(sliding_region, Volume) and sliding_region.array.any()):
        raise ChronoRegError("sliding_region must be a corelib.Volume that is not empty.", "See read_volume.")
    parts = list(from_labels(sliding_region)) if sliding_region else []
    pair = replace(pair, sliding_region=sliding_region_of(parts, fixed.grid, settings))
    return method_of(settings).solve(pair, progress or silent).result


def named_or_given(init: Any) -> tuple[str, Any]:
    """The setting, and the user's matrix or field."""
    if init is None or isinstance(init, PathLike) or (isinstance(init, str) and init not in INITS):
        raise ChronoRegError(
            f"init must be one of {', '.join(INITS)}, a matrix or a field, not {init!r}.",
            "For a file or a result folder, pass what corelib.read_field returns.",
        )
    return (init, None) if isinstance(init, str) else ("none", init)

"""What `register`, `tune` and `assess` take alike."""

from __future__ import annotations

import logging
import os
from typing import Any

from numpy.typing import ArrayLike

from corelib.api.fields import FieldLike, field_from
from corelib.api.origins import image_record, remember
from corelib.api.structures import StructuresLike, structures_from
from corelib.errors import ChronoRegError
from corelib.files import AnyPath
from corelib.geometry import Landmarks, Volume
from corelib.geometry.foreign import NibabelImage, SimpleITKImage, SimpleITKTransform
from corelib.geometry.structure_set import members_of
from corelib.geometry.structures import Structure
from corelib.geometry.volume import ImageLike, volume_from
from corelib.registration.pair import ImagePair
from corelib.registration.result import Registration
from corelib.settings.registration import INITS

LandmarksLike = Landmarks | AnyPath
ROLES = ("fixed", "moving")

_log = logging.getLogger(__name__)


def pair_from(
    fixed: ImageLike, moving: ImageLike, fixed_mask: ImageLike | None, moving_mask: ImageLike | None
) -> ImagePair:
    images = volume_from(fixed, "fixed"), volume_from(moving, "moving")
    masks = {"fixed_mask": fixed_mask, "moving_mask": moving_mask}
    first, second = (None if mask is None else volume_from(mask, name) for name, mask in masks.items())
    pair = ImagePair(*images, first, second)
    if _joins_patients(pair):
        from corelib.io.transforms.fields import OTHER_PATIENT_WARNING

        _log.warning(OTHER_PATIENT_WARNING)
    return pair


def points_from(pair: ImagePair, fixed: LandmarksLike | None, moving: LandmarksLike | None) -> list[Landmarks | None]:
    def taken(points: LandmarksLike | None, image: Volume) -> Landmarks | None:
        if points is None or isinstance(points, Landmarks):
            return points
        from corelib.io import read_landmarks

        return read_landmarks(points, grid=image.grid)

    return [taken(fixed, pair.fixed), taken(moving, pair.moving)]


def structures_on(pair: ImagePair, role: str, name: str, given: StructuresLike | None) -> list[Structure]:
    if given is None:
        return []
    return members_of(structures_from(given, name, _records(pair)[role], f"the {role} image"))


def start_from(init: str | ArrayLike | FieldLike, pair: ImagePair) -> tuple[str, Any]:
    """The setting, and the user's matrix or field."""
    if isinstance(init, str) and init in INITS:
        return init, None
    if isinstance(init, str | os.PathLike):
        if not os.path.exists(init):  # noqa: PTH110
            raise ChronoRegError(
                f"init must be one of {', '.join(INITS)}, a matrix, a field or a path that exists, not {str(init)!r}."
            )
        from corelib.io.transforms.starts import read_start

        return "none", read_start(init, *_records(pair).values())
    if isinstance(init, Registration) and init.transform != "deformable":
        return "none", init.field.initial_matrix
    if isinstance(init, SimpleITKTransform):
        from corelib.io.transforms.itk_transforms import matrix_of

        if (matrix := matrix_of(init)) is not None:
            return "none", matrix
    is_field = isinstance(init, Registration | SimpleITKTransform | SimpleITKImage | NibabelImage)
    return "none", field_from(init, "init", pair.fixed.grid) if is_field else init  # type: ignore[arg-type]


def remember_images(result: Registration, pair: ImagePair) -> None:
    """So that `propagate` and `export` can treat it as they do a result folder."""
    joined = {"inputs": _records(pair), "transform": result.transform, "different_patients": _joins_patients(pair)}
    remember(result.field, registration=joined, images={"fixed": pair.fixed, "moving": pair.moving})


def _records(pair: ImagePair) -> dict[str, Any]:
    return {role: image_record(image := getattr(pair, role), image.grid) for role in ROLES}


def _joins_patients(pair: ImagePair) -> bool:
    if not all("series_uid" in record for record in _records(pair).values()):
        return False
    from corelib.io.dicom.objects import are_different_patients

    return are_different_patients(*_records(pair).values())

"""nibabel's images in memory, taken as the files that nibabel would write of them are read."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from corelib.errors import ChronoRegError
from corelib.files import reading
from corelib.geometry import DisplacementField, Grid, Volume
from corelib.io.images import nifti
from corelib.io.transforms import nifti_fields


def volume_of(image: Any, name: str) -> Volume:
    nifti.require_one_volume(image, "Give one 2D or 3D image, such as image.slicer[..., 0].")
    return nifti.volume_of(Path(name), _as_saved(image), 0)


def volumes_of(image: Any, name: str) -> list[Volume]:
    """Those along its fourth axis."""
    if len(image.shape) < 4 or math.prod(image.shape[4:]) > 1:
        raise ChronoRegError(f"Its shape, {image.shape}, is not that of a 4D image.")
    saved = _as_saved(image)
    return [nifti.volume_of(Path(name), saved, time) for time in range(image.shape[3])]


def grid_of(image: Any, name: str) -> Grid:
    return nifti.grid_of(Path(name), _as_nifti(image, image.dataobj).header, image.shape[:3][::-1])


def field_of(image: Any, name: str) -> DisplacementField:
    return nifti_fields.field_in(Path(name), _as_saved(image))


def volume_to_nibabel(volume: Volume) -> Any:
    return nifti.placed_image(volume.array.copy().T, volume.grid)


def _as_saved(image: Any) -> Any:
    import nibabel

    voxels, is_nifti = image.dataobj, isinstance(image, nibabel.Nifti1Pair)
    # Voxels that are not loaded yet come from a file, which may be damaged.
    if is_nifti and isinstance(file := getattr(voxels, "file_like", None), str):
        with reading(file) as source:
            nifti.checked_image(source)
    slope, intercept = image.header.get_slope_inter() if is_nifti else (None, None)
    if slope is not None and (slope, intercept) != (1, 0):
        voxels = np.asarray(voxels, np.float32) * np.float32(slope) + np.float32(intercept)
    return _as_nifti(image, voxels)


def _as_nifti(image: Any, voxels: Any) -> Any:
    """A new image, whose header follows an affine that was changed. The user's own stays as it is."""
    import nibabel

    if isinstance(image, nibabel.AnalyzeImage) and not isinstance(image, nibabel.Nifti1Pair):
        raise ChronoRegError("This is not a NIfTI image, so its orientation is unknown.", "Make a Nifti1Image of it.")
    try:
        if isinstance(image, nibabel.Nifti1Pair):
            return type(image)(voxels, image.affine, image.header)
        return nibabel.Nifti2Image(voxels, image.affine, dtype=np.float32)
    except (ValueError, nibabel.spatialimages.HeaderDataError) as error:
        raise ChronoRegError(f"Its header holds no valid orientation. {error}") from error

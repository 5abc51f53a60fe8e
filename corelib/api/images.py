"""A Volume from whatever holds an image: a path, another library's image, or an array with its spacing."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from corelib.api.origins import remember
from corelib.errors import ChronoRegError
from corelib.files import AnyPath, checked_path, reading
from corelib.geometry import Grid, Volume
from corelib.geometry.foreign import NibabelImage, SimpleITKImage, plain_array
from corelib.geometry.grid import grid_record
from corelib.geometry.volume import GridLike, ImageLike, grid_from
from corelib.preprocessing.cohort import Image
from corelib.settings.checking import check, checked


@checked
def as_volume(
    image: ImageLike | ArrayLike,
    *,
    spacing_mm: float | ArrayLike | None = None,
    origin_mm: ArrayLike | None = None,
    direction: ArrayLike | None = None,
) -> Volume:
    """A Volume of a path, of a SimpleITK or nibabel image, or of an array or torch tensor with its `spacing_mm`.

    An array is indexed z, y, x; leading axes of one, such as batch and channel, are dropped. Its spacing is x, y, z,
    or one number for all. `origin_mm` and `direction` are those of `Grid`, in LPS.

        ct = corelib.as_volume(tensor, spacing_mm=(0.98, 0.98, 2.5))
    """
    if isinstance(image, Volume | str | os.PathLike | SimpleITKImage | NibabelImage):
        if any(part is not None for part in (spacing_mm, origin_mm, direction)):
            raise ChronoRegError(
                "spacing_mm, origin_mm and direction are for an array, and this image has its own.",
                "To replace them, pass as_volume(image).array.",
            )
        return taken_volume(image, "image")
    voxels = plain_array("image", image)
    if spacing_mm is None:
        raise ChronoRegError("image is an array, which has no voxel size.", "Give it as spacing_mm=(x, y, z).")
    spacing = plain_array("spacing_mm", spacing_mm, float)
    ndim = spacing.size if spacing.ndim else min(voxels.ndim, 3)
    if ndim not in (2, 3) or voxels.ndim < ndim or set(voxels.shape[:-ndim]) - {1}:
        raise ChronoRegError(
            f"image has the shape {voxels.shape}, and spacing_mm is {spacing.tolist()}.",
            "Give one image, as (z, y, x) with the spacing (x, y, z), or as (y, x) with (x, y).",
        )
    spacing = spacing if spacing.ndim else np.full(ndim, spacing)
    grid = Grid(shape=voxels.shape[-ndim:], spacing_mm=spacing, origin_mm=origin_mm, direction=direction)
    return Volume(voxels.reshape(grid.shape), grid)


@checked
def read_volume(path: AnyPath, *, series: str | int | None = None, raw_grid: GridLike | None = None) -> Volume:
    """Read NRRD, NIfTI, MetaImage, a DICOM folder, an RTDOSE or a raw 16-bit volume.

    `series` picks one of several DICOM series by its number or UID. `raw_grid` gives the geometry of a raw
    volume; DIR-Lab's files are known by their names.

        ct = corelib.read_volume("study/", series="4")
    """
    from corelib.io.images.volumes import read_volume_and_uids

    if modality_of(source := checked_path(path)) == "RTDOSE":
        from corelib.api.doses import read_dose

        return read_dose(source)
    chosen, grid = (
        None if series is None else str(series),
        None if raw_grid is None else grid_from(raw_grid, "raw_grid"),
    )
    volume, uids = read_volume_and_uids(source, chosen, grid)
    record = {"image": str(source.absolute()), "grid": grid_record(volume.grid), **uids}
    remember(volume, image=record, path=None if grid else source, series=chosen)
    return volume


def modality_of(path: Path) -> str:
    """Of a DICOM file, and otherwise empty. For the other formats, pydicom is not imported."""
    from corelib.io.images import pictures, raw

    if path.name.lower().endswith((*pictures.SUFFIXES, *raw.SUFFIXES, ".hdr")):
        return ""
    from corelib.io.dicom import objects

    with reading(path):
        return objects.modality_of(path)


def taken_volume(image: Any, name: str) -> Volume:
    check(name, image, ImageLike)
    if isinstance(image, Volume):
        return image
    if isinstance(image, str | os.PathLike):
        return read_volume(image)
    with about(name):
        return library_of(image).volume_of(image, name)


def taken_grid(image: Any, name: str) -> Grid:
    if not isinstance(image, SimpleITKImage | NibabelImage):
        return image if isinstance(image, Grid) else taken_volume(image, name).grid
    with about(name):
        return library_of(image).grid_of(image, name)


def taken_image(image: Any, name: str) -> Image:
    """As `read_image` gives it: an array or a tensor is a picture, which needs no scale."""
    if isinstance(image, str | os.PathLike):
        from corelib.io import read_image

        return read_image(image)
    if isinstance(image, SimpleITKImage) and (colours := library_of(image).colours_of(image)) is not None:
        return colours
    is_array = hasattr(image, "__array__") and not isinstance(image, SimpleITKImage | NibabelImage)
    return plain_array(name, image) if is_array else taken_volume(image, name)


def library_of(image: SimpleITKImage | NibabelImage) -> Any:
    """Our module for it, which imports only the library that made the image."""
    if isinstance(image, SimpleITKImage):
        from corelib.io.images import simpleitk_images

        return simpleitk_images
    from corelib.io.images import nibabel_images

    return nibabel_images


@contextmanager
def about(name: str) -> Iterator[None]:
    """An object has no file's name to lead an error, so its argument's does."""
    try:
        yield
    except ChronoRegError as error:
        raise error.about(name) from error

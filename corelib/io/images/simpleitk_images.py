"""SimpleITK's images and transforms in memory. Its world is ours: LPS millimetres."""

from typing import Any

import numpy as np
import SimpleITK as sitk

from corelib.errors import ChronoRegError
from corelib.geometry import DisplacementField, Grid, Volume
from corelib.geometry.composing import then_matrix
from corelib.io.images import itk_images

_DOSE_GRID_SCALING = "3004|000e"


def volume_of(image: sitk.Image, name: str) -> Volume:
    grid = grid_of(image, name)
    if "label" in image.GetPixelIDTypeAsString():
        image = sitk.LabelMapToLabel(image)
    if image.GetNumberOfComponentsPerPixel() > 1:
        raise ChronoRegError("It holds several values per voxel: colour, vectors or time points.", "Give a grey image.")
    voxels = sitk.GetArrayViewFromImage(image)
    if image.HasMetaDataKey(_DOSE_GRID_SCALING) and voxels.dtype.kind != "f":
        raise ChronoRegError("It is an RTDOSE that SimpleITK has not scaled to Gy.", "Read it with corelib.read_dose.")
    return Volume(voxels.reshape(grid.shape), grid)


def volumes_of(image: sitk.Image, name: str) -> list[Volume]:
    """Those along its fourth axis, or one for each value of its voxels."""
    if image.GetDimension() == 4:
        return [volume_of(image[:, :, :, time], name) for time in range(image.GetSize()[3])]
    if image.GetDimension() != 3 or (count := image.GetNumberOfComponentsPerPixel()) < 2:
        raise ChronoRegError(f"Its size, {image.GetSize()}, is not that of a 4D image.")
    return [volume_of(sitk.VectorIndexSelectionCast(image, time), name) for time in range(count)]


def grid_of(image: sitk.Image, name: str) -> Grid:
    if image.GetDimension() > 3:
        raise ChronoRegError(
            f"The image has {image.GetDimension()} dimensions, {image.GetSize()}.",
            "Give one 2D or 3D image, such as image[:, :, :, 0].",
        )
    return itk_images.grid_of(image)


def colours_of(image: sitk.Image) -> np.ndarray | None:
    """Of a colour picture, which has no scale."""
    is_colour = image.GetDimension() == 2 and image.GetNumberOfComponentsPerPixel() in (3, 4)
    return sitk.GetArrayFromImage(image) if is_colour else None


def field_of(image: sitk.Image, name: str) -> DisplacementField:
    grid, vectors = grid_of(image, name), sitk.GetArrayViewFromImage(image)
    if vectors.shape != (*grid.shape, grid.ndim):
        raise ChronoRegError(f"It is not a displacement field, which has {grid.ndim} values per voxel.")
    return DisplacementField(np.asarray(vectors), grid)


def volume_to_simpleitk(volume: Volume) -> Any:
    return itk_images.to_itk(volume.array, volume.grid)


def field_to_simpleitk(field: DisplacementField) -> Any:
    return itk_images.to_itk(field.vectors_mm.astype(float, order="C"), field.grid)


def field_to_simpleitk_transform(field: DisplacementField) -> Any:
    """ITK leaves points beyond a field where they are. So the initial matrix is taken out of it, and follows it."""
    matrix = field.initial_matrix
    if np.array_equal(matrix, np.eye(len(matrix))):
        return sitk.DisplacementFieldTransform(field_to_simpleitk(field))
    start = sitk.AffineTransform(matrix[:-1, :-1].ravel().tolist(), matrix[:-1, -1].tolist())
    rest = sitk.DisplacementFieldTransform(field_to_simpleitk(then_matrix(field, np.linalg.inv(matrix))))
    return sitk.CompositeTransform([start, rest])

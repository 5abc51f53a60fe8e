"""Fields as ITK's transform files and as NIfTI. Both hold LPS vectors, and neither has room for the initial matrix."""

from pathlib import Path

import numpy as np
import SimpleITK as sitk

from corelib.errors import ChronoRegError
from corelib.geometry import DisplacementField, Grid
from corelib.geometry.grid import is_sheared
from corelib.io import itk_images, nifti
from corelib.io.integrity import check_size

TRANSFORM_SUFFIXES = (".h5", ".hdf5", ".tfm")
_VECTOR_INTENTS = (1006, 1007)


def read_transform(path: Path, grid: Grid | None) -> DisplacementField:
    """A displacement field on its own grid. Any other transform, or several, on `grid`."""
    with itk_images.itk_reading(path) as name:
        transform = sitk.ReadTransform(name).Downcast()
        while isinstance(transform, sitk.CompositeTransform) and transform.GetNumberOfTransforms() == 1:
            transform = transform.GetNthTransform(0).Downcast()
        if isinstance(transform, sitk.DisplacementFieldTransform):
            return _field(transform.GetDisplacementField())
        if not grid or grid.ndim != transform.GetDimension():
            raise ChronoRegError(
                f"It is a {transform.GetDimension()}D {transform.GetName()}, and needs a grid like that."
            )
        check_size(grid.shape, 24)
        lattice = grid.origin_mm.tolist(), grid.spacing_mm.tolist(), grid.direction.ravel().tolist()
        return _field(sitk.TransformToDisplacementField(transform, sitk.sitkVectorFloat32, grid.shape[::-1], *lattice))


def write_transform(field: DisplacementField, path: Path) -> None:
    transform = sitk.DisplacementFieldTransform(
        itk_images.to_itk(field.vectors_mm.astype(float, order="C"), field.grid)
    )
    with itk_images.itk_writing(path) as name:
        sitk.WriteTransform(transform, name)


def read_nifti_field(path: Path) -> DisplacementField:
    """As ITK reads it: the intent "vector" is LPS, and "displacement vector" RAS."""
    image = nifti.checked_image(path)
    shape, intent = image.shape, int(image.header["intent_code"])
    if (
        len(shape) != 5
        or shape[3] != 1
        or intent not in _VECTOR_INTENTS
        or image.header.get_intent()[2].startswith("NREG")
    ):
        raise ChronoRegError(
            "It is not a field as ITK, ANTs and elastix write it, so its units and axes are unknown. "
            "Convert it to LPS millimetres, of shape (x, y, z, 1, 3) and with the intent vector."
        )
    vectors = np.asarray(image.dataobj, np.float32)[:, :, :, 0].transpose(2, 1, 0, 3)
    if shape[4] == 2 and shape[2] == 1:
        vectors = vectors[0]
    signs = np.array([-1, -1, 1][: shape[4]] if intent == _VECTOR_INTENTS[0] else 1, np.float32)
    return DisplacementField(vectors * signs, nifti.grid_of(path, image.header, vectors.shape[:-1]))


def write_nifti_field(field: DisplacementField, path: Path) -> None:
    if is_sheared(field.grid):
        raise ChronoRegError("ITK cannot read NIfTI with the sheared grid of a tilted gantry. Use .nrrd or .h5.")
    vectors = field.vectors_mm.reshape(-1, *field.grid.shape[-2:], field.grid.ndim).transpose(2, 1, 0, 3)
    image = nifti.placed_image(vectors[:, :, :, None], field.grid)
    image.header.set_intent("vector")
    image.to_filename(path)


def _field(image: sitk.Image) -> DisplacementField:
    return DisplacementField(sitk.GetArrayViewFromImage(image), itk_images.grid_of(image))

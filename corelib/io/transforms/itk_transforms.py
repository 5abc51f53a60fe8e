"""The transform files of ITK, ANTs and Slicer. They lead from fixed to moving points, in LPS."""

import re
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from corelib.errors import ChronoRegError
from corelib.geometry import DisplacementField, Grid
from corelib.geometry.arrays import Doubles, affine
from corelib.io.images import itk_images
from corelib.io.integrity import check_size, damaged

SUFFIXES = (".h5", ".hdf5", ".mat", ".tfm", ".txt", ".xfm")
# SimpleITK knows these of ITK 3 only by their successors, which have the same parameters.
_SUCCESSORS = {b"BSplineDeformableTransform": b"BSplineTransform", b"Rigid3DTransform": b"AffineTransform"}
_HEADER_BYTES = 2**16


def read_transform(path: Path, grid: Grid | None) -> DisplacementField:
    """A displacement field on its own grid. Any other transform, or several, on `grid`."""
    transforms = _read(path)
    with itk_images.itk_reading(path):
        return field_of(transforms[0], grid, transforms[1:])


def field_of(transform: sitk.Transform, grid: Grid | None, bulk: Sequence[sitk.Transform] = ()) -> DisplacementField:
    # Only once: a kind that SimpleITK has no class for always comes as a chain of one.
    if transform.GetTransformEnum() == sitk.sitkComposite and transform.Downcast().GetNumberOfTransforms() == 1:
        transform = transform.Downcast().GetNthTransform(0)
    if transform.GetTransformEnum() == sitk.sitkDisplacementField:
        return _field(transform.Downcast().GetDisplacementField())
    if not grid or grid.ndim != transform.GetDimension():
        raise ChronoRegError(f"It is a {transform.GetDimension()}D transform, and needs a grid like that.")
    check_size(grid.shape, 24)
    lattice = grid.origin_mm.tolist(), grid.spacing_mm.tolist(), grid.direction.ravel().tolist()
    first, *others = (
        sitk.TransformToDisplacementField(step, sitk.sitkVectorFloat32, grid.shape[::-1], *lattice)
        for step in (transform, *bulk)
    )
    return _field(sum(others, first))


def read_matrix(path: Path) -> Doubles | None:
    """None unless the whole transform is linear."""
    transform, *bulk = _read(path)
    return None if bulk else matrix_of(transform)


def matrix_of(transform: sitk.Transform) -> Doubles | None:
    if not transform.IsLinear():
        return None
    ndim = transform.GetDimension()
    origin, *units = np.array([transform.TransformPoint(point) for point in np.eye(ndim + 1, ndim, -1).tolist()])
    return affine((units - origin).T, origin)


def _read(path: Path) -> list[sitk.Transform]:
    """Those whose displacements add up. From a copy, since ITK tells the format from a lower-case suffix."""
    suffix = path.suffix.lower()
    with tempfile.TemporaryDirectory() as folder:
        copies = [Path(folder, f"{number}{suffix}") for number in range(2)]
        if suffix in (".tfm", ".txt"):
            texts = _checked_texts(path.read_bytes())
            for copy, text in zip(copies, texts, strict=False):
                copy.write_bytes(text)
            return list(map(_read_file, copies[: len(texts)]))
        if suffix == ".mat" and b"Transform" not in path.read_bytes()[:200]:
            raise ChronoRegError(
                "It is not a transform of ITK or ANTs. A matrix of FSL's is in other coordinates; convert it."
            )
        # MINC's names other files beside it.
        return [_read_file(path if suffix == path.suffix else Path(shutil.copyfile(path, copies[0])))]


def _read_file(path: Path) -> sitk.Transform:
    with itk_images.itk_reading(path) as name:
        # Its public wrapper fails on a kind that has no class in SimpleITK, such as a centred affine transform.
        return sitk.SimpleITK._SimpleITK.ReadTransform(name)


def _checked_texts(text: bytes) -> list[bytes]:
    text = text.removeprefix(b"\xef\xbb\xbf").replace(b"\r\n", b"\n")
    kinds = re.findall(rb"(?m)^Transform: *([A-Za-z0-9]+)", text)
    if not kinds:
        raise ChronoRegError(
            "It is not an ITK transform. From elastix's parameters, `transformix -def all` makes a field."
        )
    text = re.sub(
        rb"(?m)^(Transform: *)([A-Za-z0-9]+)", lambda found: found[1] + _SUCCESSORS.get(found[2], found[2]), text
    )
    header, *parts = re.split(rb"(?m)^(?=Transform:)", text)
    # ITK would leave such a transform the identity.
    for kind, part in zip(kinds, parts, strict=False):
        if kind != b"CompositeTransform" and not (b"\nParameters:" in part and b"\nFixedParameters:" in part):
            raise damaged("a transform lacks its parameters")
    # In ITK 3, a B-spline is added to the bulk transform that follows it.
    if len(kinds) == 2 and kinds[0] == b"BSplineDeformableTransform":
        return [header + part for part in parts]
    # SimpleITK would take only the first.
    if len(kinds) > 1 and kinds[0] != b"CompositeTransform":
        raise ChronoRegError(
            f"It holds {len(kinds)} transforms that are not a chain.", "Save them as one composite transform."
        )
    return [text]


def write_transform(field: DisplacementField, path: Path) -> None:
    image = itk_images.to_itk(field.vectors_mm.astype(float, order="C"), field.grid)
    # HDF5 crashes the process when the disk is full, so the room is tried first.
    with path.open("wb") as file:
        for part in sitk.GetArrayViewFromImage(image):
            file.write(part.data)
        file.write(bytes(_HEADER_BYTES + field.vectors_mm.size // 16))
    path.unlink()
    with itk_images.itk_writing(path) as name:
        sitk.WriteTransform(sitk.DisplacementFieldTransform(image), name)


def write_matrix(matrix: Doubles, path: Path) -> None:
    """As an affine transform about the origin, which every reader of these files knows."""
    with itk_images.itk_writing(path) as name:
        sitk.WriteTransform(sitk.AffineTransform(matrix[:-1, :-1].ravel().tolist(), matrix[:-1, -1].tolist()), name)


def _field(image: sitk.Image) -> DisplacementField:
    return DisplacementField(np.asarray(sitk.GetArrayViewFromImage(image)), itk_images.grid_of(image))

"""NIfTI, through nibabel: SimpleITK turns NaN into 0, and can mix up x.nii with x.nii.gz.

Slicer does not come with nibabel, and must read the other formats without it.
"""

import logging
import math
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from corelib.errors import ChronoRegError
from corelib.geometry import Grid, Volume
from corelib.geometry.arrays import Doubles, affine_in, affine_in_3d
from corelib.geometry.grid import corners_mm, grid_from_affine, grid_in_3d, is_sheared
from corelib.io.integrity import check_length, check_size, damaged
from corelib.io.verdicts import described
from corelib.results.verdict import Verdict

SUFFIXES = (".nii", ".nii.gz")

_RAS_TO_LPS = np.diag([-1.0, -1.0, 1.0, 1.0])
_MM_PER_UNIT_CODE = {1: 1000.0, 3: 0.001}
_DESCRIPTION_BYTES = 79
_UNREADABLE = (EOFError, OverflowError, ValueError, zlib.error)

_log = logging.getLogger(__name__)


def read_nifti(path: Path) -> Volume:
    image = checked_image(path)
    require_one_volume(image, "Save one 2D or 3D image per file.")
    return volume_of(path, image, 0)


def require_one_volume(image: Any, remedy: str) -> None:
    if len(image.shape) < 2 or math.prod(image.shape[3:]) > 1:
        raise ChronoRegError(f"The image has {len(image.shape)} dimensions, {image.shape}.", remedy)


def volume_of(path: Path, image: Any, time: int) -> Volume:
    stored = image.dataobj
    is_scaled = (getattr(stored, "slope", 1), getattr(stored, "inter", 0)) != (1, 0)
    check_size(image.shape[:3], 8 if is_scaled else stored.dtype.itemsize)
    voxels = np.asarray(stored[:, :, :, time] if len(image.shape) > 3 else stored, np.float32 if is_scaled else None)
    voxels = voxels.reshape(image.shape[:3]).T
    return Volume(voxels, grid_of(path, image.header, voxels.shape))


def checked_image(path: Path) -> Any:
    """nibabel's image, with all its data there and none of it read."""
    import nibabel
    from nibabel.filebasedimages import ImageFileError
    from nibabel.spatialimages import HeaderDataError
    from nibabel.wrapstruct import WrapStructError

    try:
        image = nibabel.load(path, mmap=False)
    except (ImageFileError, HeaderDataError, WrapStructError, *_UNREADABLE) as error:
        raise damaged("it has no valid NIfTI header") from error
    if not isinstance(image, nibabel.Nifti1Pair):
        raise ChronoRegError(
            "This is not a NIfTI image, so its orientation is unknown.", "Convert it to NIfTI or NRRD."
        )
    size, stored = image.shape, image.dataobj
    if min(size) < 1 or (isinstance(image, nibabel.Nifti1Image) and stored.offset < image.header.sizeof_hdr):
        raise damaged("its header gives an impossible size or data offset")
    check_size(size[:3], stored.dtype.itemsize)
    data_file = Path(image.file_map["image"].filename)
    expected_bytes = stored.offset + math.prod(size) * stored.dtype.itemsize
    check_length(data_file, 0, expected_bytes, compressed=data_file.suffix.lower() == ".gz")
    return image


def write_nifti(volume: Volume, path: Path, verdict: Verdict | None = None) -> None:
    placed_image(volume.array.T, volume.grid, verdict).to_filename(path)


def placed_image(array: np.ndarray, grid: Grid, verdict: Verdict | None = None) -> Any:
    """`array` is indexed x, y, z."""
    import nibabel

    to_ras = _RAS_TO_LPS @ affine_in_3d(grid.index_to_world)
    image = nibabel.Nifti1Image(array, to_ras, dtype=array.dtype)
    image.set_sform(to_ras, "scanner")
    image.set_qform(to_ras, "unknown" if is_sheared(grid) else "scanner")
    image.header.set_xyzt_units("mm")
    image.header["descrip"] = described(verdict, _DESCRIPTION_BYTES).encode()
    return image


def grid_of(path: Path, header: Any, shape: tuple[int, ...]) -> Grid:
    from nibabel.spatialimages import HeaderDataError

    unit_mm = _MM_PER_UNIT_CODE.get(int(header["xyzt_units"]) & 7, 1.0)

    def from_ras(matrix: Doubles) -> Grid:
        if not np.isfinite(matrix).all():
            raise ValueError("It has NaN or infinite values.")
        to_world = np.diag([unit_mm] * 3 + [1]) @ _RAS_TO_LPS @ matrix
        if len(shape) == 2 and abs(to_world[2, :2]).max() > 1e-3 * abs(to_world[:2, :2]).max():
            # A slice that is not axial has no 2D direction, so it keeps only its spacing.
            return Grid(shape=shape, spacing_mm=np.linalg.norm(to_world[:3, :2], axis=0))
        return grid_from_affine(shape, affine_in(len(shape), to_world))

    forms, faults = [], {}
    for name, matrix in (("sform", header.get_sform), ("qform", header.get_qform)):
        try:
            forms += [from_ras(matrix())] if header[f"{name}_code"] else []
        except (ValueError, HeaderDataError) as error:
            faults[name] = error
    for name, fault in faults.items():
        if not forms:
            raise ChronoRegError(f"Its header holds no valid orientation. {fault}") from fault
        _log.warning("%s: its %s is not valid, so the other form is used.", path.name, name)
    if not forms:
        if len(shape) == 3:
            _log.warning("%s has neither sform nor qform, so its axes are taken as L, P, S.", path.name)
        return Grid(shape=shape, spacing_mm=unit_mm * np.array(header.get_zooms()[: len(shape)], float))
    apart_mm = np.linalg.norm(corners_mm(grid_in_3d(forms[0])) - corners_mm(grid_in_3d(forms[-1])), axis=1).max()
    if apart_mm > 0.1 * forms[0].spacing_mm.min():
        _log.warning(
            "%s: its sform and qform disagree by up to %.1f mm. The sform is used; other programs may use the qform.",
            path.name,
            apart_mm,
        )
    return forms[0]

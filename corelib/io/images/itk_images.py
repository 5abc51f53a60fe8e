"""NRRD and MetaImage, through SimpleITK."""

import math
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK as sitk
from numpy.typing import NDArray

from corelib.errors import ChronoRegError
from corelib.geometry import Grid
from corelib.io.images.itk_paths import itk_name
from corelib.io.images.raw_nrrd import write_raw_nrrd
from corelib.io.integrity import check_length, check_size, damaged

_IO_OF_SUFFIX = {".nrrd": "NrrdImageIO", ".nhdr": "NrrdImageIO", ".mha": "MetaImageIO", ".mhd": "MetaImageIO"}
_MILLIMETRES = {"mm", "millimeter", "millimeters", "millimetre", "millimetres"}
READ_SUFFIXES = tuple(_IO_OF_SUFFIX)
WRITE_SUFFIXES = (".nrrd", ".mha")


def to_itk(array: NDArray[Any], grid: Grid) -> sitk.Image:
    image = sitk.GetImageFromArray(array, isVector=array.ndim > grid.ndim)
    image.SetSpacing(grid.spacing_mm.tolist())
    image.SetOrigin(grid.origin_mm.tolist())
    image.SetDirection(grid.direction.ravel().tolist())
    return image


def grid_of(image: sitk.Image | sitk.ImageFileReader) -> Grid:
    size = image.GetSize()
    if len(size) not in (2, 3):
        raise ChronoRegError(f"The image has {len(size)} dimensions, {size}.", "Save one 2D or 3D image per file.")
    # MetaImage can store a flip as a negative spacing.
    spacing = np.array(image.GetSpacing())
    direction = np.reshape(image.GetDirection(), (len(size), len(size))) * np.where(spacing < 0, -1, 1)
    return Grid(shape=size[::-1], spacing_mm=abs(spacing), origin_mm=image.GetOrigin(), direction=direction)


@contextmanager
def itk_reading(path: Path) -> Iterator[str]:
    """It yields the name to give ITK."""
    try:
        with itk_name(path) as name:
            yield name
    except RuntimeError as error:
        raise damaged(_cause(error)) from error


def read_itk(path: Path) -> tuple[NDArray[Any], Grid, dict[str, str]]:
    """The voxels, with a last axis if each has several values; their grid; and the header, its keys in lower case."""
    with itk_reading(path) as name:
        reader, header, end = _opened(path, name, 3)
        voxel, grid = _one_voxel(reader), grid_of(reader)
        expected_bytes = math.prod(grid.shape) * voxel.nbytes
        if _is_plain_gzip(header) and voxel.size == 1:
            # The check inflates it anyway, and that is most of the time that reading takes.
            voxels = np.empty(grid.shape, voxel.dtype)
            check_length(path, end, expected_bytes, compressed=True, exact=True, into=voxels.data.cast("B"))
            return voxels, grid, header
        _check_data(path, header, end, expected_bytes)
        image = reader.Execute()
    return sitk.GetArrayFromImage(image), grid_of(image), header


def read_itk_series(path: Path) -> tuple[sitk.Image, dict[str, str]]:
    """It may have a fourth axis."""
    with itk_reading(path) as name:
        reader, header, end = _opened(path, name, 4)
        _check_data(path, header, end, math.prod(reader.GetSize()) * _one_voxel(reader).nbytes)
        return reader.Execute(), header


def _opened(path: Path, name: str, most_dimensions: int) -> tuple[sitk.ImageFileReader, dict[str, str], int]:
    reader = sitk.ImageFileReader()
    reader.SetImageIO(_IO_OF_SUFFIX[path.suffix.lower()])
    reader.SetFileName(name)
    reader.ReadImageInformation()
    size = reader.GetSize() if reader.GetDimension() == most_dimensions == 4 else grid_of(reader).shape
    check_size(size, _one_voxel(reader).nbytes)
    header, end = read_header(path)
    if units := _length_units(header) - _MILLIMETRES:
        raise ChronoRegError(f"Its lengths are in {min(units)}.", "Save it with millimetres.")
    return reader, header, end


def _one_voxel(reader: sitk.ImageFileReader) -> NDArray[Any]:
    return sitk.GetArrayFromImage(sitk.Image([1, 1], reader.GetPixelID(), reader.GetNumberOfComponents()))


def _is_plain_gzip(header: Mapping[str, str]) -> bool:
    """An NRRD whose data follows its header, in this machine's byte order."""
    is_native = header.get("endian", sys.byteorder).lower() == sys.byteorder
    is_moved = header.keys() & {"datafile", "byteskip", "lineskip"}
    return header.get("encoding", "").lower() in ("gz", "gzip") and is_native and not is_moved


def _length_units(header: Mapping[str, str]) -> set[str]:
    """A sequence's axis has a unit too, but no direction."""
    directions = re.findall(r"none|\(.*?\)", header.get("spacedirections", ""))
    units = re.findall(r'"(.*?)"', header.get("units", ""))
    spatial = [unit for unit, direction in zip_longest(units, directions) if unit and direction != "none"]
    return set(re.findall(r"\w+", " ".join([header.get("spaceunits", ""), *spatial])))


def write_itk(
    array: NDArray[Any], grid: Grid, path: Path, header: Mapping[str, str] | None = None, *, compressed: bool = False
) -> None:
    """Uncompressed by default: gzip would take longer than the registration, and saves little on floats."""
    if path.suffix.lower() == ".nrrd" and not compressed:
        write_raw_nrrd(array, grid, path, header or {})
        return
    image = to_itk(np.ascontiguousarray(array), grid)
    for key, value in (header or {}).items():
        image.SetMetaData(key, value)
    with itk_writing(path) as name:
        sitk.WriteImage(image, name, compressed)
    if compressed:
        _check_data(path, *read_header(path), array.nbytes)
    elif path.stat().st_size < array.nbytes:
        raise OSError("the disk is full")


@contextmanager
def itk_writing(path: Path) -> Iterator[str]:
    """For a draft. ITK tells the format, and whether the data is attached, from a lower-case suffix."""
    lower = path.with_name(f"itk{path.suffix.lower()}")
    try:
        with itk_name(lower) as name:
            yield name
    except RuntimeError as error:
        raise OSError(_cause(error)) from error
    lower.replace(path)


def _cause(error: RuntimeError) -> str:
    """The last line of ITK's message; the others are places in its source."""
    last = str(error).strip().splitlines()[-1]
    return re.sub(r"^.*(\(0x[0-9a-fA-F]+\):|ERROR:|\[nrrd\] \w+:)\s*", "", last).rstrip(". ")


def read_header(path: Path) -> tuple[dict[str, str], int]:
    """The text header's fields, and where it ends. SimpleITK does not tell how the data is stored."""
    fields = {}
    is_nrrd = _IO_OF_SUFFIX[path.suffix.lower()] == "NrrdImageIO"
    with path.open("rb") as file:
        while (line := file.readline()) and (line.strip() or not is_nrrd):
            key, *value = re.split(":=?" if is_nrrd else "=", line.decode(errors="replace"), maxsplit=1)
            fields[key.lower().replace(" ", "")] = "".join(value).strip()
            if "elementdatafile" in fields:
                break
        return fields, file.tell()


def data_files(path: Path) -> list[Path]:
    """Those that a detached header names: one, a list, or a numbered pattern."""
    name = _data_name(read_header(path)[0])
    if name.startswith("LIST"):
        text = path.read_text(encoding="utf-8", errors="replace")
        return [path.parent / line.strip() for line in text.rpartition(name)[2].splitlines() if line.strip()]
    if "%" in name:
        return sorted(path.parent.glob(re.sub(r"%\d*d", "*", name.split()[0])))
    return [] if name.upper() == "LOCAL" else [path.parent / name]


def _data_name(header: Mapping[str, str]) -> str:
    return header.get("datafile") or header.get("elementdatafile") or "LOCAL"


def _check_data(path: Path, header: Mapping[str, str], header_end: int, expected_bytes: int) -> None:
    encoding = header.get("encoding", "raw").lower()
    compressed = encoding in ("gz", "gzip") or header.get("compresseddata", "").lower() == "true"
    is_text = header.get("binarydata", "").lower() == "false" or (encoding != "raw" and not compressed)
    name = _data_name(header)
    if is_text or name.startswith("LIST") or "%" in name:
        return
    skip = int(header.get("headersize") or header.get("byteskip") or 0)
    exact, expected_bytes = skip >= 0 and header.get("lineskip", "0") == "0", expected_bytes + max(skip, 0)
    if name.upper() == "LOCAL":
        check_length(path, header_end, expected_bytes, compressed=compressed, exact=exact)
    elif (path.parent / name).is_file():
        check_length(path.parent / name, 0, expected_bytes, compressed=compressed, exact=exact)
    else:
        raise ChronoRegError(f"Its data file, {name}, is missing.", "Keep both files in one folder.")

"""NRRD and MetaImage, through SimpleITK."""

import math
import re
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
        raise ChronoRegError(f"The image has {len(size)} dimensions, {size}. Save one 2D or 3D image per file.")
    # MetaImage can store a flip as a negative spacing.
    spacing = np.array(image.GetSpacing())
    direction = np.reshape(image.GetDirection(), (len(size), len(size))) * np.where(spacing < 0, -1, 1)
    return Grid(shape=size[::-1], spacing_mm=abs(spacing), origin_mm=image.GetOrigin(), direction=direction)


@contextmanager
def itk_reading() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise damaged(_cause(error)) from error


def read_itk(path: Path) -> tuple[NDArray[Any], Grid, dict[str, str]]:
    """The voxels, with a last axis if each has several values; their grid; and the header, its keys in lower case."""
    image, header = read_itk_image(path, most_dimensions=3)
    return sitk.GetArrayFromImage(image), grid_of(image), header


def read_itk_image(path: Path, *, most_dimensions: int) -> tuple[sitk.Image, dict[str, str]]:
    reader = sitk.ImageFileReader()
    reader.SetImageIO(_IO_OF_SUFFIX[path.suffix.lower()])
    reader.SetFileName(str(path))
    with itk_reading():
        reader.ReadImageInformation()
        size = reader.GetSize() if reader.GetDimension() == most_dimensions == 4 else grid_of(reader).shape
        voxel = sitk.Image([1, 1], reader.GetPixelID(), reader.GetNumberOfComponents())
        voxel_bytes = sitk.GetArrayViewFromImage(voxel).nbytes
        check_size(size, voxel_bytes)
        header, end = read_header(path)
        if units := _length_units(header) - _MILLIMETRES:
            raise ChronoRegError(f"Its lengths are in {min(units)}. Save it with millimetres.")
        _check_data(path, header, end, math.prod(size) * voxel_bytes)
        return reader.Execute(), header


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
    image = to_itk(array, grid)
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
    """ITK tells the format, and whether the data is attached, from a lower-case suffix."""
    lower = path.with_suffix(path.suffix.lower())
    try:
        yield str(lower)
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


def _check_data(path: Path, header: Mapping[str, str], header_end: int, expected_bytes: int) -> None:
    encoding = header.get("encoding", "raw").lower()
    compressed = encoding in ("gz", "gzip") or header.get("compresseddata", "").lower() == "true"
    is_text = header.get("binarydata", "").lower() == "false" or (encoding != "raw" and not compressed)
    name = header.get("datafile") or header.get("elementdatafile") or "LOCAL"
    if is_text or name.startswith("LIST") or "%" in name:
        return
    skip = int(header.get("headersize") or header.get("byteskip") or 0)
    exact, expected_bytes = skip >= 0 and header.get("lineskip", "0") == "0", expected_bytes + max(skip, 0)
    if name.upper() == "LOCAL":
        check_length(path, header_end, expected_bytes, compressed=compressed, exact=exact)
    elif (path.parent / name).is_file():
        check_length(path.parent / name, 0, expected_bytes, compressed=compressed, exact=exact)
    else:
        raise ChronoRegError(f"Its data file, {name}, is missing. Keep both files in one folder.")

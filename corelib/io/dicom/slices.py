"""Finding the image slices in a folder, from their headers."""

import struct
import warnings
import zlib
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pydicom
from pydicom.errors import BytesLengthException, InvalidDicomError
from pydicom.uid import UID, MediaStorageDirectoryStorage

from corelib.errors import ChronoRegError
from corelib.geometry.arrays import Doubles, finite_array

# Only named tags are read: real files hold private ones that pydicom cannot parse.
_TAGS = (
    "AcquisitionNumber", "BitsAllocated", "Columns", "FrameOfReferenceUID", "ImageComments", "ImageOrientationPatient",
    "ImagePositionPatient", "ImagerPixelSpacing", "ImageType", "InstanceNumber", "Modality",
    "NominalPercentageOfRespiratoryPhase", "NumberOfFrames", "PixelData", "PixelSpacing", "RescaleIntercept", "Rows",
    "SamplesPerPixel", "SeriesDescription", "SeriesInstanceUID", "SeriesNumber", "SOPClassUID", "SOPInstanceUID",
    "StudyInstanceUID", "TemporalPositionIdentifier", "TriggerTime",
)  # fmt: skip
_SUFFIXES = (".dcm", ".dicom", ".ima")
_UNDEFINED_LENGTH = 0xFFFFFFFF
PARSING_ERRORS = (
    BytesLengthException, EOFError, InvalidDicomError, NotImplementedError, OSError, TypeError, ValueError,
    struct.error, zlib.error,
)  # fmt: skip


@dataclass(frozen=True)
class Slice:
    path: Path
    header: pydicom.Dataset

    def numbers(self, keyword: str, count: int) -> Doubles:
        if self.header.get(keyword) is None:
            raise ChronoRegError(
                f"{self.path.name} has no {keyword}, so its place is unknown. Export the series again."
            )
        return finite_array(f"{keyword} of {self.path.name}", np.ravel(self.header.get(keyword)), (count,))

    def text(self, keyword: str) -> str:
        return "" if (value := self.header.get(keyword)) is None else str(value)


def is_dicom(path: Path) -> bool:
    with path.open("rb") as file:
        start = file.read(132)
    # Old files have no preamble, and open with a tag of group 8.
    return path.suffix.lower() in _SUFFIXES or start[128:] == b"DICM" or start[:2] == b"\x08\x00"


def find_series(path: Path, wanted: str | None) -> list[Slice]:
    """The slices of the only image series at or under `path`, or of the one with this UID or number."""
    series, files = all_series(path)
    if not series:
        raise ChronoRegError("There are no DICOM images here. Give an image file, or the folder of one series.")
    chosen = [slices for uid, slices in series.items() if wanted in (None, uid, slices[0].text("SeriesNumber"))]
    if len(chosen) != 1:
        problem = f"{len(chosen)} series match {wanted!r}" if wanted else f"The folder holds {len(series)} series"
        raise ChronoRegError(
            f"{problem}. Give the folder of one, or its number or UID with --fixed-series or --moving-series "
            f"(series in Python):\n{listing(series)}"
        )
    check_for_stumps(files, chosen[0])
    return chosen[0]


def all_series(path: Path) -> tuple[dict[str, list[Slice]], list[Path]]:
    """Each series' slices without its localisers, by its UID; and all the files."""
    files = [path] if path.is_file() else sorted(file for file in path.rglob("*") if _is_visible_file(file, path))
    series = defaultdict(list)
    for file in files:
        if is_dicom(file) and (found := _read_slice(file)):
            series[found.text("SeriesInstanceUID")].append(found)
    return {
        uid: [one for one in slices if "LOCALIZER" not in one.text("ImageType")] or slices
        for uid, slices in series.items()
    }, files


def _is_visible_file(file: Path, top: Path) -> bool:
    return file.is_file() and not any(part.startswith(".") for part in file.relative_to(top).parts)


def listing(series: dict[str, list[Slice]]) -> str:
    return "\n".join(
        f"  number {slices[0].text('SeriesNumber') or '?'}, {slices[0].text('SeriesDescription')!r}, "
        f"{len(slices)} slices, UID {uid}"
        for uid, slices in series.items()
    )


def _broken(file: Path) -> ChronoRegError:
    return ChronoRegError(f"The slice {file.name} is damaged or truncated. Copy or export the series again.")


def _read_slice(file: Path) -> Slice | None:
    """None for an object that is not an image, such as a structure set or a dose."""
    try:
        with warnings.catch_warnings(action="ignore"):
            header = pydicom.dcmread(file, specific_tags=list(_TAGS), force=True)
            kind = header.get("SOPClassUID") or header.file_meta.get("MediaStorageSOPClassUID")
            has_pixels = _holds_all_pixels(header)
            header.pop("PixelData", None)
            # Values are parsed on first use, which has to happen inside this guard.
            for keyword in _TAGS:
                header.get(keyword)
    except PARSING_ERRORS as error:
        raise _broken(file) from error
    # A slice that is cut short may name any class, since its UID may be cut too; but then it names no series.
    if kind == MediaStorageDirectoryStorage or (
        kind and "SeriesInstanceUID" in header and not _is_image(kind, has_pixels)
    ):
        return None
    if not has_pixels:
        raise _broken(file)
    return Slice(file, header)


def _is_image(kind: UID, has_pixels: bool) -> bool:
    return has_pixels if kind.is_private else "Image Storage" in kind.name


def _holds_all_pixels(header: pydicom.Dataset) -> bool:
    if "PixelData" not in header or not header.get("Rows") or not header.get("Columns"):
        return False
    element = header.get_item("PixelData")
    # pydicom drops compressed pixels whose end is missing, so being here they are whole.
    if getattr(element, "length", None) == _UNDEFINED_LENGTH:
        return True
    return len(element.value or b"") * 8 >= header.Rows * header.Columns * header.get("BitsAllocated", 8)


def _is_blank(file: Path) -> bool:
    with file.open("rb") as stream:
        start = stream.read(132)
    return not any(start[:128]) and start[128:] != b"DICM"


def check_for_stumps(files: list[Path], slices: list[Slice]) -> None:
    """A slice that is zeroed, or cut in its preamble, no longer looks like DICOM; at an end it would leave no gap."""
    kinds = {(one.path.parent, one.path.suffix if one.path.suffix[1:].isalpha() else "") for one in slices}
    for file in files:
        suffix = file.suffix if file.suffix[1:].isalpha() else ""
        if (file.parent, suffix) in kinds and file.name != "LOCKFILE" and _is_blank(file):
            raise _broken(file)

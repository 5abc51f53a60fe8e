"""Finding the image slices in a folder, from their headers."""

import logging
import struct
import warnings
import zlib
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pydicom
from pydicom.errors import BytesLengthException, InvalidDicomError
from pydicom.uid import UID, MediaStorageDirectoryStorage

from corelib.errors import ChronoRegError
from corelib.geometry.arrays import Doubles, finite_array
from corelib.io.dicom.frames import GROUPS, frame_headers

# Only named tags are read: real files hold private ones that pydicom cannot parse.
_TAGS = (
    "AcquisitionNumber", "BitsAllocated", "Columns", "FrameOfReferenceUID", "ImageComments", "ImageOrientationPatient",
    "ImagePositionPatient", "ImagerPixelSpacing", "ImageType", "InstanceNumber", "Modality",
    "NominalPercentageOfRespiratoryPhase", "NumberOfFrames", "PixelData", "PixelSpacing", "RescaleIntercept",
    "RescaleSlope", "Rows", "SamplesPerPixel", "SeriesDescription", "SeriesInstanceUID", "SeriesNumber", "SOPClassUID",
    "SOPInstanceUID", "StudyInstanceUID", "TemporalPositionIdentifier", "TriggerTime", *GROUPS,
)  # fmt: skip
_IDENTIFYING_TAGS = (
    "AcquisitionNumber", "ImageComments", "ImagePositionPatient", "InstanceNumber",
    "NominalPercentageOfRespiratoryPhase", "SeriesDescription", "SOPInstanceUID", "TemporalPositionIdentifier",
    "TriggerTime",
)  # fmt: skip
_SUFFIXES = (".dcm", ".dicom", ".ima")
_UNDEFINED_LENGTH = 0xFFFFFFFF
PARSING_ERRORS = (
    BytesLengthException, EOFError, InvalidDicomError, NotImplementedError, OSError, TypeError, ValueError,
    struct.error, zlib.error,
)  # fmt: skip

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Slice:
    """`content` is a checksum of its pixels. `frame` counts from 0, and is None but in an enhanced image."""

    path: Path
    header: pydicom.Dataset
    content: tuple[int, int]
    frame: int | None = None

    @property
    def name(self) -> str:
        return self.path.name if self.frame is None else f"frame {self.frame + 1} of {self.path.name}"

    def numbers(self, keyword: str, count: int) -> Doubles:
        if self.header.get(keyword) is None:
            raise ChronoRegError(
                f"{self.path.name} has no {keyword}, so its place is unknown.", "Export the series again."
            )
        return finite_array(f"{keyword} of {self.path.name}", np.ravel(self.header.get(keyword)), (count,))

    def text(self, keyword: str) -> str:
        return "" if (value := self.header.get(keyword)) is None else str(value)


def is_dicom(path: Path) -> bool:
    with path.open("rb") as file:
        start = file.read(132)
    # Old files have no preamble, and open with a tag of group 8.
    return path.suffix.lower() in _SUFFIXES or start[128:] == b"DICM" or start[:2] == b"\x08\x00"


@dataclass(frozen=True)
class Folder:
    """`series` has each one's slices without its localisers, by UID. `broken` has a file's series, where it says."""

    series: dict[str, list[Slice]]
    broken: dict[Path, str | None]
    others: list[Path]

    def require_whole(self, slices: list[Slice]) -> None:
        """A lost slice at an end would leave no gap. A damaged file of another series does no harm."""
        uids, parents = {one.text("SeriesInstanceUID") for one in slices}, {one.path.parent for one in slices}
        kinds = {_place_and_kind(one.path) for one in slices}
        # A slice that is zeroed, or cut in its preamble, no longer looks like DICOM.
        stumps = [file for file in self.others if _place_and_kind(file) in kinds and _is_blank(file)]
        rivals = {
            one.path.parent
            for uid, slices in self.series.items()
            if uid not in uids and len(slices) > 3
            for one in slices
        }
        for file, uid in {**self.broken, **dict.fromkeys(stumps)}.items():
            is_near = uid is None and file.parent in parents
            if uid in uids or (is_near and file.parent not in rivals):
                raise _broken(file)
            whose = (
                "If it was an end slice of this series, the volume lacks it" if is_near else "It is not of this series"
            )
            _log.warning("The file %s is damaged, and is left out. %s.", file.name, whose)


def find_series(path: Path, wanted: str | None) -> list[Slice]:
    """The slices of the only image series at or under `path`, or of the one with this UID or number."""
    return series_in(scanned(path), wanted)


def series_in(folder: Folder, wanted: str | None) -> list[Slice]:
    if not (series := folder.series):
        raise ChronoRegError("There are no DICOM images here.", "Give an image file, or the folder of one series.")
    chosen = [slices for uid, slices in series.items() if wanted in (None, uid, slices[0].text("SeriesNumber"))]
    if len(chosen) != 1:
        problem = f"{len(chosen)} series match {wanted!r}" if wanted else f"The folder holds {len(series)} series"
        raise ChronoRegError(
            f"{problem}.",
            f"Give the folder of one, or its number or UID with --fixed-series or --moving-series "
            f"(series in Python):\n{listing(series)}",
        )
    folder.require_whole(chosen[0])
    return chosen[0]


def scanned(path: Path) -> Folder:
    return sorted_files(
        [path] if path.is_file() else sorted(file for file in path.rglob("*") if _is_visible_file(file, path))
    )


def sorted_files(files: Iterable[Path]) -> Folder:
    found, broken, others = defaultdict[str, dict[object, Slice]](dict), {}, []
    for file in files:
        if not is_dicom(file):
            others += [file] if file.name != "LOCKFILE" else []
        elif (slices := _read_slices(file)) is None:
            broken[file] = _series_of(file)
        else:
            for one in slices:
                # The same file twice is one slice. Some anonymisers give all slices one UID.
                tags = tuple(map(one.text, _IDENTIFYING_TAGS))
                found[one.text("SeriesInstanceUID")].setdefault((tags, one.content), one)
    if broken and not found:
        raise _broken(next(iter(broken)))
    series = {
        uid: [one for one in slices.values() if "LOCALIZER" not in one.text("ImageType")] or list(slices.values())
        for uid, slices in found.items()
    }
    return Folder(series, broken, others)


def _is_visible_file(file: Path, top: Path) -> bool:
    return file.is_file() and not any(part.startswith(".") for part in file.relative_to(top).parts)


def listing(series: dict[str, list[Slice]]) -> str:
    return "\n".join(
        f"  number {slices[0].text('SeriesNumber') or '?'}, {slices[0].text('SeriesDescription')!r}, "
        f"{len(slices)} slices, UID {uid}"
        for uid, slices in series.items()
    )


def _broken(file: Path) -> ChronoRegError:
    return ChronoRegError(f"The slice {file.name} is damaged or truncated.", "Copy or export the series again.")


def _read_slices(file: Path) -> list[Slice] | None:
    """Empty for an object that is not an image, such as a structure set or a dose. None for a damaged file."""
    try:
        with warnings.catch_warnings(action="ignore"):
            header = pydicom.dcmread(file, specific_tags=list(_TAGS), force=True)
            kind = header.get("SOPClassUID") or header.file_meta.get("MediaStorageSOPClassUID")
            has_pixels = _holds_all_pixels(header)
            checksum = zlib.crc32(header.get_item("PixelData").value or b"") if has_pixels else 0
            header.pop("PixelData", None)
            # Values are parsed on first use, which has to happen inside this guard.
            for keyword in _TAGS:
                header.get(keyword)
            frames = list(frame_headers(header))
    except PARSING_ERRORS:
        return None
    # A slice that is cut short may name any class, since its UID may be cut too; but then it names no series.
    if kind == MediaStorageDirectoryStorage or (
        kind and "SeriesInstanceUID" in header and not _is_image(kind, has_pixels)
    ):
        return []
    if not has_pixels or len(frames) not in (0, int(header.get("NumberOfFrames") or 1)):
        return None
    enhanced = [Slice(file, frame, (checksum, number), number) for number, frame in enumerate(frames)]
    return enhanced or [Slice(file, header, (checksum, 0))]


def _series_of(broken: Path) -> str | None:
    """Only with a later tag there is the UID known to be whole."""
    with suppress(*PARSING_ERRORS), warnings.catch_warnings(action="ignore"):
        header = pydicom.dcmread(
            broken, specific_tags=["SeriesInstanceUID", "Rows"], stop_before_pixels=True, force=True
        )
        return str(header.get("SeriesInstanceUID") or "") if "Rows" in header else None
    return None


def _is_image(kind: UID, has_pixels: bool) -> bool:
    return has_pixels if kind.is_private else "Image Storage" in kind.name


def _holds_all_pixels(header: pydicom.Dataset) -> bool:
    if "PixelData" not in header or not header.get("Rows") or not header.get("Columns"):
        return False
    element = header.get_item("PixelData")
    # pydicom drops compressed pixels whose end is missing, so being here they are whole.
    if getattr(element, "length", None) == _UNDEFINED_LENGTH:
        return True
    pixels = header.Rows * header.Columns * int(header.get("NumberOfFrames") or 1)
    return len(element.value or b"") * 8 >= pixels * header.get("BitsAllocated", 8)


def _is_blank(file: Path) -> bool:
    with file.open("rb") as stream:
        start = stream.read(132)
    return not any(start[:128]) and start[128:] != b"DICM"


def _place_and_kind(file: Path) -> tuple[Path, str]:
    return file.parent, file.suffix if file.suffix[1:].isalpha() else ""

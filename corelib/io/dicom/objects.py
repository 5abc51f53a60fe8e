"""What structure sets, doses and registrations share: reading them, whom they refer to, and writing them."""

import copy
import datetime
import logging
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from pydicom import Dataset, uid
from pydicom.dataset import FileMetaDataset
from pydicom.valuerep import format_number_as_ds

from corelib.errors import ChronoRegError
from corelib.geometry import Grid
from corelib.geometry.arrays import Doubles, finite_array
from corelib.geometry.grid import is_sheared
from corelib.io.dicom.slices import PARSING_ERRORS, is_dicom
from corelib.io.integrity import damaged
from corelib.io.verdicts import described
from corelib.results.verdict import Verdict
from corelib.version import __version__

ImageRecord = Mapping[str, Any]
"""An image's entry in result.json. A DICOM series has its UIDs there, but nothing of the patient."""

GREY_16_BITS = {
    "SamplesPerPixel": 1,
    "PhotometricInterpretation": "MONOCHROME2",
    "BitsAllocated": 16,
    "BitsStored": 16,
    "HighBit": 15,
}
_PATIENT = ("PatientName", "PatientID", "PatientBirthDate", "PatientSex")
_STUDY = ("StudyDate", "StudyTime", "StudyID", "AccessionNumber", "ReferringPhysicianName")
_FREE_TEXT = {"RTSTRUCT": ("StructureSetDescription", 1024), "REG": ("ContentDescription", 64)}

_log = logging.getLogger(__name__)


@contextmanager
def parsing() -> Iterator[None]:
    """pydicom parses a value when it is first used, so all use of a file belongs inside."""
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except ChronoRegError:
        raise
    except AttributeError as error:
        raise damaged(f"a required tag is missing: {error}") from error
    except (*PARSING_ERRORS, KeyError, IndexError, RuntimeError) as error:
        raise damaged(str(error).partition("\n")[0]) from error


def modality_of(path: Path) -> str:
    """Empty for anything but a DICOM file."""
    if not (path.is_file() and is_dicom(path)):
        return ""
    with parsing():
        return str(pydicom.dcmread(path, specific_tags=["Modality"], force=True).get("Modality") or "")


def read_object(path: Path, modality: str) -> Dataset:
    if (found := modality_of(path)) != modality:
        raise ChronoRegError(f"It is {f'a DICOM {found} object' if found else 'no DICOM file'}, not {modality}.")
    with parsing():
        dataset = pydicom.dcmread(path, force=True)
        if "TransferSyntaxUID" not in dataset.file_meta:
            dataset.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian
        last: Any = dataset.get_item(max(dataset.keys()))
        if getattr(last, "is_raw", False) and len(last.value or b"") < last.length < 0xFFFFFFFF:
            raise damaged("it is truncated")
    return dataset


def axes_of(dataset: Dataset) -> Doubles:
    """The unit vectors of columns, rows and frames, as columns."""
    along_x, along_y = finite_array("ImageOrientationPatient", dataset.ImageOrientationPatient, (6,)).reshape(2, 3)
    return np.transpose([along_x, along_y, np.cross(along_x, along_y)])


@dataclass(frozen=True)
class References:
    """The UIDs of the frames of reference, series and images that an object was made on."""

    frames: frozenset[str] = frozenset()
    series: frozenset[str] = frozenset()
    images: frozenset[str] = frozenset()

    def is_on(self, series: ImageRecord) -> bool | None:
        """None where it cannot be told. A study's phases share one frame, and sometimes one series."""
        if "series_uid" not in series:
            return None
        if self.frames and series["frame_uid"] and series["frame_uid"] not in self.frames:
            return False
        # plastimatch gives the series' UID as an image's.
        if (images := self.images - {series["series_uid"]}) and "instance_uids" in series:
            shared = len(images & set(series["instance_uids"]))
            return True if 2 * shared > len(images) else None if shared else False
        if not (named := self.series | self.images):
            return None
        return series["series_uid"] in named and (None if series.get("is_part") else True)

    def require_on(self, series: ImageRecord, role: str, remedy: str) -> None:
        if (verdict := self.is_on(series)) is False:
            elsewhere = self.frames and series["frame_uid"] not in self.frames
            place = "in another frame of reference" if elsewhere else "on another series or phase"
            raise ChronoRegError(f"It was made {place} than {role}.", remedy)
        if verdict is None and (self.frames or self.series or self.images):
            _log.warning("The UIDs do not tell whether a DICOM object was made on %s. Check that it was.", role)


def image_uids(items: Any) -> frozenset[str]:
    return frozenset(filter(None, (str(item.get("ReferencedSOPInstanceUID") or "") for item in items or ())))


def uids_in(items: Any, keyword: str) -> frozenset[str]:
    return frozenset(str(item.get(keyword)) for item in items or () if item.get(keyword))


def item(**values: Any) -> Dataset:
    dataset = Dataset()
    with warnings.catch_warnings(action="ignore"):
        for keyword, value in values.items():
            setattr(dataset, keyword, value)
    return dataset


def decimals(values: Any) -> list[str]:
    return [format_number_as_ds(float(value)) for value in np.ravel(values)]


def placement(grid: Grid) -> dict[str, Any]:
    return {
        "ImagePositionPatient": decimals(grid.origin_mm),
        "ImageOrientationPatient": decimals(grid.direction[:, :2].T),
    }


def require_square(grid: Grid) -> None:
    if is_sheared(grid):
        raise ChronoRegError("This DICOM object cannot hold the sheared grid of a tilted gantry.", "Use .nrrd.")


def image_items(series: ImageRecord) -> list[Dataset]:
    """One for each file."""
    return _references(series, dict.fromkeys(series["instance_uids"]))


def _references(series: ImageRecord, uids: Iterable[str]) -> list[Dataset]:
    return [item(ReferencedSOPClassUID=series["sop_class_uid"], ReferencedSOPInstanceUID=uid) for uid in uids]


def slice_items(series: ImageRecord) -> list[Dataset]:
    """One for each slice, in the order of `slice_places`."""
    items = _references(series, series["instance_uids"])
    for one, frame in zip(items, series.get("frame_numbers", ()), strict=False):
        one.ReferencedFrameNumber = frame
    return items


def slice_places(series: ImageRecord) -> Doubles:
    """Where its slices lie along its grid's z. They differ from the grid's own where they were unevenly spaced."""
    shape = series["grid"]["shape"]
    return np.array(series.get("slice_places") or range(shape[0] if len(shape) == 3 else 1), float)


def series_item(series: ImageRecord) -> Dataset:
    return item(SeriesInstanceUID=series["series_uid"], ReferencedInstanceSequence=image_items(series))


def patient_of(source: ImageRecord | Dataset) -> str:
    """The PatientID, or "" where it is unknown. A series' is read from its files, and is never stored."""
    header = source if isinstance(source, Dataset) else _first_header(source, "PatientID")
    with suppress(ChronoRegError), parsing():
        return str(header.get("PatientID") or "").strip().casefold()
    return ""


def _first_header(series: ImageRecord, *keywords: str) -> Dataset:
    """Empty where the file is gone, or another has taken its place."""
    with suppress(OSError, ChronoRegError), parsing():
        header = pydicom.dcmread(series["first_file"], specific_tags=[*keywords, "SOPInstanceUID"], force=True)
        if header.get("SOPInstanceUID") in series["instance_uids"]:
            return header
    return Dataset()


def tags_of(series: ImageRecord, *keywords: str) -> dict[str, Any]:
    """Those that its first file has, and that can be read."""
    header, found = _first_header(series, *keywords), dict[str, Any]()
    for keyword in keywords:
        with suppress(ChronoRegError), parsing():
            found |= kept(header, keyword)
    return found


def are_different_patients(*sources: ImageRecord | Dataset) -> bool:
    return len(set(map(patient_of, sources)) - {""}) > 1


def is_referable(series: ImageRecord) -> bool:
    return bool(series.get("frame_uid") and series.get("study_uid") and all(series["instance_uids"]))


def require_dicom(series: ImageRecord, role: str) -> None:
    if not is_referable(series):
        raise ChronoRegError(
            f"DICOM must refer to a series by its UIDs, but {role} has none.",
            "Register the DICOM series, or write another format.",
        )


def identity(series: ImageRecord, fallback: Dataset | None) -> dict[str, Any]:
    """The patient, study and frame of a series. Where its files are gone, the patient is that of `fallback`."""
    source, names = fallback or Dataset(), [*_PATIENT, *(_STUDY if _study_of(fallback) == series["study_uid"] else ())]
    if len(header := _first_header(series, *_PATIENT, *_STUDY)):
        source, names = header, [*_PATIENT, *_STUDY]
    if not len(source):
        _log.warning("The registered series has been moved, so the DICOM object has no patient's name or ID.")
    with parsing():
        known = {name: str(source.get(name) or "") for name in names}
    uids = {"StudyInstanceUID": series["study_uid"], "FrameOfReferenceUID": series["frame_uid"]}
    return dict.fromkeys((*_PATIENT, *_STUDY, "PositionReferenceIndicator")) | known | uids


def _study_of(dataset: Dataset | None) -> str | None:
    return None if dataset is None else dataset.get("StudyInstanceUID")


def kept(source: Dataset | None, *keywords: str) -> dict[str, Any]:
    return {name: copy.deepcopy(source[name].value) for name in keywords if source is not None and source.get(name)}


def now() -> tuple[str, str]:
    moment = datetime.datetime.now()
    return f"{moment:%Y%m%d}", f"{moment:%H%M%S}"


def save(path: Path, values: Mapping[str, Any], *, implicit: bool = False, verdict: Verdict | None = None) -> str:
    """A new instance, by default in a new series, and its UID. Only implicit VR can hold a contour of over 64 kB."""
    meta = FileMetaDataset()
    meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian if implicit else uid.ExplicitVRLittleEndian
    dataset = pydicom.FileDataset("", {}, bytes(128), meta, is_implicit_VR=implicit)
    usual = {"SpecificCharacterSet": "ISO_IR 192", "SeriesNumber": 1, "InstanceNumber": 1, "Manufacturer": "ChronoReg"}
    usual |= {"SoftwareVersions": __version__, "SeriesInstanceUID": uid.generate_uid(None)}
    dataset.update(item(**{**usual, **values}, SOPInstanceUID=uid.generate_uid(None)))
    if verdict:
        # A planning system's list of series shows little else.
        dataset.SeriesDescription = f"{values.get('SeriesDescription', 'ChronoReg image')}; verdict: {verdict['grade']}"
        keyword, most_bytes = _FREE_TEXT.get(dataset.Modality, ("DerivationDescription", 1024))
        setattr(dataset, keyword, described(verdict, most_bytes))
    if "PixelData" in dataset:
        dataset["PixelData"].VR = "OW"
    meta.MediaStorageSOPClassUID, meta.MediaStorageSOPInstanceUID = dataset.SOPClassUID, dataset.SOPInstanceUID
    pydicom.dataset.validate_file_meta(meta)
    meta.FileMetaInformationGroupLength = 0
    dataset.save_as(path)
    return str(dataset.SOPInstanceUID)

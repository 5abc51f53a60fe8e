"""A volume as a new DICOM series."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from pydicom import uid

from corelib.errors import ChronoRegError
from corelib.geometry import Volume
from corelib.geometry.volume import volume_in_3d
from corelib.io.dicom import objects
from corelib.io.images.raw import holds_int16
from corelib.results.verdict import Verdict

# Tags that must be present, and may be empty.
_UNKNOWN = (
    "AccessionNumber", "AcquisitionNumber", "Laterality", "PatientBirthDate", "PatientID",
    "PatientName", "PatientPosition", "PatientSex", "PositionReferenceIndicator", "ReferringPhysicianName",
    "SliceThickness", "StudyDate", "StudyID", "StudyTime",
)  # fmt: skip
_INHERITED = "PatientPosition", "PositionReferenceIndicator", "StudyDescription"
_INHERITED_BY_CT = "KVP", "ConvolutionKernel", "GantryDetectorTilt", "ReconstructionDiameter", "TableHeight"
_SCANNER = "Manufacturer", "ManufacturerModelName", "StationName", "DeviceSerialNumber"
_UIDS = {"series": "SeriesInstance", "frame": "FrameOfReference", "study": "StudyInstance", "sop_class": "SOPClass"}
_LAST_USUAL_NUMBER = 9000
MODALITIES: dict[str, dict[str, Any]] = {
    "CT": {"SOPClassUID": uid.CTImageStorage, "ImageType": ["DERIVED", "SECONDARY", "AXIAL"], "KVP": None},
    "MR": {
        "SOPClassUID": uid.MRImageStorage,
        "ImageType": ["DERIVED", "SECONDARY", "OTHER"],
        "ScanningSequence": "RM",
        "SequenceVariant": "NONE",
        **dict.fromkeys(("EchoTime", "EchoTrainLength", "MRAcquisitionType", "RepetitionTime", "ScanOptions")),
    },
}


def write_series(
    volume: Volume,
    folder: Path,
    modality: str,
    identity: Mapping[str, Any] | None = None,
    *,
    verdict: Verdict | None = None,
) -> dict[str, Any]:
    """Without an `identity`, it is anonymous and in a study of its own. Returns its UIDs, as a read series has them."""
    if modality not in MODALITIES:
        raise ChronoRegError(
            f"A DICOM series can be written as 'CT' or 'MR', not as {modality!r}.", "Use .nrrd or .nii."
        )
    volume = volume_in_3d(volume)
    grid = volume.grid
    if abs(grid.direction[:, 0] @ grid.direction[:, 1]) > 1e-3:
        raise ChronoRegError("DICOM cannot hold slices whose rows and columns are not perpendicular.", "Use .nrrd.")
    stored, slope, intercept = _as_int16(volume.array)
    shared = {
        **dict.fromkeys(_UNKNOWN),
        **MODALITIES[modality],
        **{f"{name}UID": uid.generate_uid(None) for name in ("StudyInstance", "SeriesInstance", "FrameOfReference")},
        "Modality": modality,
        "SeriesNumber": 1,
        "Rows": grid.shape[1],
        "Columns": grid.shape[2],
        "PixelSpacing": objects.decimals(grid.spacing_mm[1::-1]),
        "ImageOrientationPatient": objects.decimals(grid.direction[:, :2].T),
        **objects.GREY_16_BITS,
        "PixelRepresentation": 1,
        "RescaleSlope": objects.decimals(slope),
        "RescaleIntercept": objects.decimals(intercept),
        **(identity or {}),
    }
    folder.mkdir()
    instances = []
    for index, pixels in enumerate(stored):
        of_slice = {"InstanceNumber": index + 1, "ImagePositionPatient": objects.decimals(grid.to_world([0, 0, index]))}
        values = {**shared, **of_slice, "PixelData": pixels.tobytes()}
        instances.append(objects.save(folder / f"{index + 1:04d}.dcm", values, verdict=verdict))
    return {
        **{f"{name}_uid": str(shared[f"{keyword}UID"]) for name, keyword in _UIDS.items()},
        "modality": modality,
        "first_file": str((folder / "0001.dcm").absolute()),
        "instance_uids": instances,
    }


def write_derived_series(
    volume: Volume, source: objects.ImageRecord, folder: Path, description: str, number: int, verdict: Verdict | None
) -> dict[str, Any]:
    """In the patient, study, frame and position of the series `source`, with what a planning system asks of it."""
    grid, modality, (date, time) = volume.grid, source["modality"], objects.now()
    # The source's own tag is often wrong, and that of uneven slices no longer holds.
    thickness_mm = abs(np.linalg.det(grid.index_to_world)) / grid.spacing_mm[:2].prod()
    tags = {
        **objects.identity(source, None),
        **(window if len(window := objects.tags_of(source, "WindowCenter", "WindowWidth")) == 2 else {}),
        **objects.tags_of(source, *_INHERITED, *(_INHERITED_BY_CT if modality == "CT" else ())),
        **({"RescaleType": "HU"} if modality == "CT" else {}),
        **dict.fromkeys(("SeriesDate", "ContentDate"), date),
        **dict.fromkeys(("SeriesTime", "ContentTime"), time),
        "SeriesDescription": description,
        "DerivationDescription": description,
        "SeriesNumber": number,
        "SliceThickness": objects.decimals(round(thickness_mm, 4)),
    }
    # A planning system chooses its table of densities by the scanner.
    if "Manufacturer" in (scanner := objects.tags_of(source, *_SCANNER)):
        purpose = objects.item(CodeValue="109101", CodingSchemeDesignator="DCM", CodeMeaning="Acquisition Equipment")
        tags["ContributingEquipmentSequence"] = [objects.item(**scanner, PurposeOfReferenceCodeSequence=[purpose])]
    return write_series(volume, folder, modality, tags, verdict=verdict)


def free_series_number(series: Iterable[objects.ImageRecord]) -> int:
    """Above theirs, and above those that a scanner gives to the study's other series."""
    numbers = (objects.tags_of(own, "SeriesNumber").get("SeriesNumber") for own in series if "first_file" in own)
    return 1 + max([_LAST_USUAL_NUMBER, *(int(number) for number in numbers if isinstance(number, int))])


def _as_int16(array: np.ndarray) -> tuple[np.ndarray, float, float]:
    """The stored values, slope and intercept. Exact where the values fit; otherwise to 1/65534 of their range."""
    if holds_int16(array):
        return array.astype("<i2"), 1.0, 0.0
    if not np.isfinite(array).all():
        raise ChronoRegError("DICOM cannot hold NaN or infinite voxels.", "Use .nrrd for this image.")
    low, high = float(array.min()), float(array.max())
    slope, intercept = (high - low) / 65534 or 1.0, (high + low) / 2
    return np.round((array - intercept) / slope).astype("<i2"), slope, intercept

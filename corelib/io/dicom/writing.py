"""A volume as a new, anonymous DICOM series."""

from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from pydicom import uid
from pydicom.dataset import FileMetaDataset
from pydicom.valuerep import format_number_as_ds

from corelib.errors import ChronoRegError
from corelib.geometry import Volume
from corelib.geometry.volume import volume_in_3d
from corelib.io.raw import holds_int16

# Tags that must be present, and may be empty.
_UNKNOWN = (
    "AccessionNumber", "AcquisitionNumber", "Laterality", "Manufacturer", "PatientBirthDate", "PatientID",
    "PatientName", "PatientPosition", "PatientSex", "PositionReferenceIndicator", "ReferringPhysicianName",
    "SliceThickness", "StudyDate", "StudyID", "StudyTime",
)  # fmt: skip
_MODALITIES: dict[str, dict[str, Any]] = {
    "CT": {"SOPClassUID": uid.CTImageStorage, "ImageType": ["DERIVED", "SECONDARY", "AXIAL"], "KVP": None},
    "MR": {
        "SOPClassUID": uid.MRImageStorage,
        "ImageType": ["DERIVED", "SECONDARY", "OTHER"],
        "ScanningSequence": "RM",
        "SequenceVariant": "NONE",
        **dict.fromkeys(("EchoTime", "EchoTrainLength", "MRAcquisitionType", "RepetitionTime", "ScanOptions")),
    },
}


def write_series(volume: Volume, folder: Path, modality: str) -> None:
    if modality not in _MODALITIES:
        raise ChronoRegError(f"dicom_modality must be 'CT' or 'MR', not {modality!r}.")
    volume = volume_in_3d(volume)
    grid = volume.grid
    if abs(grid.direction[:, 0] @ grid.direction[:, 1]) > 1e-3:
        raise ChronoRegError("DICOM cannot hold slices whose rows and columns are not perpendicular. Use .nrrd.")
    stored, slope, intercept = _as_int16(volume.array)
    shared = {
        **dict.fromkeys(_UNKNOWN),
        **_MODALITIES[modality],
        **{f"{name}UID": uid.generate_uid(None) for name in ("StudyInstance", "SeriesInstance", "FrameOfReference")},
        "Modality": modality,
        "SeriesNumber": 1,
        "Rows": grid.shape[1],
        "Columns": grid.shape[2],
        "PixelSpacing": _decimals(grid.spacing_mm[1::-1]),
        "ImageOrientationPatient": _decimals(grid.direction[:, :2].T),
        "SamplesPerPixel": 1,
        "PhotometricInterpretation": "MONOCHROME2",
        "BitsAllocated": 16,
        "BitsStored": 16,
        "HighBit": 15,
        "PixelRepresentation": 1,
        "RescaleSlope": _decimals(slope),
        "RescaleIntercept": _decimals(intercept),
    }
    folder.mkdir()
    for index, pixels in enumerate(stored):
        meta = FileMetaDataset()
        meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
        dataset = pydicom.FileDataset("", {}, bytes(128), meta, is_implicit_VR=False)
        for keyword, value in shared.items():
            setattr(dataset, keyword, value)
        dataset.SOPInstanceUID = uid.generate_uid(None)
        dataset.InstanceNumber = index + 1
        dataset.ImagePositionPatient = _decimals(grid.to_world([0, 0, index]))
        dataset.add_new("PixelData", "OW", pixels.tobytes())
        meta.MediaStorageSOPClassUID, meta.MediaStorageSOPInstanceUID = (dataset.SOPClassUID, dataset.SOPInstanceUID)
        pydicom.dataset.validate_file_meta(meta)
        meta.FileMetaInformationGroupLength = 0
        dataset.save_as(folder / f"{index + 1:04d}.dcm")


def _decimals(values: Any) -> list[str]:
    return [format_number_as_ds(float(value)) for value in np.ravel(values)]


def _as_int16(array: np.ndarray) -> tuple[np.ndarray, float, float]:
    """The stored values, slope and intercept. Exact where the values fit; otherwise to 1/65534 of their range."""
    if holds_int16(array):
        return array.astype("<i2"), 1.0, 0.0
    if not np.isfinite(array).all():
        raise ChronoRegError("DICOM cannot hold NaN or infinite voxels. Use .nrrd for this image.")
    low, high = float(array.min()), float(array.max())
    slope, intercept = (high - low) / 65534 or 1.0, (high + low) / 2
    return np.round((array - intercept) / slope).astype("<i2"), slope, intercept

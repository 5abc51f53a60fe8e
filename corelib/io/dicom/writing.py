"""A volume as a new DICOM series."""

from collections.abc import Mapping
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


def write_series(
    volume: Volume,
    folder: Path,
    modality: str,
    identity: Mapping[str, Any] | None = None,
    *,
    verdict: Verdict | None = None,
) -> None:
    """Without an `identity`, it is anonymous and in a study of its own."""
    if modality not in _MODALITIES:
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
        **_MODALITIES[modality],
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
    for index, pixels in enumerate(stored):
        of_slice = {"InstanceNumber": index + 1, "ImagePositionPatient": objects.decimals(grid.to_world([0, 0, index]))}
        objects.save(
            folder / f"{index + 1:04d}.dcm", {**shared, **of_slice, "PixelData": pixels.tobytes()}, verdict=verdict
        )


def _as_int16(array: np.ndarray) -> tuple[np.ndarray, float, float]:
    """The stored values, slope and intercept. Exact where the values fit; otherwise to 1/65534 of their range."""
    if holds_int16(array):
        return array.astype("<i2"), 1.0, 0.0
    if not np.isfinite(array).all():
        raise ChronoRegError("DICOM cannot hold NaN or infinite voxels.", "Use .nrrd for this image.")
    low, high = float(array.min()), float(array.max())
    slope, intercept = (high - low) / 65534 or 1.0, (high + low) / 2
    return np.round((array - intercept) / slope).astype("<i2"), slope, intercept

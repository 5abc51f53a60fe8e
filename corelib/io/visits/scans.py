"""Loading one patient's visits."""

import itertools
import logging
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from corelib.errors import ChronoRegError
from corelib.files import naming
from corelib.geometry import Grid, Volume
from corelib.geometry.grid import grid_record
from corelib.geometry.structures import Structure
from corelib.io import dicom
from corelib.io.images import itk_images, nifti, pictures
from corelib.io.images.volumes import read_volume_and_uids
from corelib.io.transforms.fields import OTHER_PATIENT_WARNING
from corelib.io.visits.times import Times, dicom_times
from corelib.preprocessing.intensities import intensity_window

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Patient:
    """The files of one patient's visits. `different_patients` is what a host knows of them."""

    images: tuple[Path, ...]
    series: tuple[str | None, ...]
    times: Times | None
    structures: Path | None
    different_patients: bool = False

    @property
    def paths(self) -> list[Path]:
        return [*self.images, *filter(None, [self.structures])]


@dataclass(frozen=True)
class Visits:
    """`records` are for result.json. `doubts` are reasons to check the result."""

    volumes: list[Volume]
    records: list[dict[str, Any]]
    structures: list[Structure]
    times: Times | None
    different_patients: bool
    doubts: list[str]


def load_visits(patient: Patient, *, any_series: bool) -> Visits:
    volumes, records = list[Volume](), list[dict[str, Any]]()
    for path, series in zip(patient.images, patient.series, strict=True):
        volume, uids = _read(path, series)
        with naming(path, "read"):
            intensity_window(volume, "later" if volumes else "first")
            if volumes and (own := _dimensions(volume)) != (first := _dimensions(volumes[0])):
                raise ChronoRegError(f"It is {own}, and the first image is {first}.", "Give scans of one kind.")
        volumes.append(volume)
        records.append({"image": str(path.absolute()), "grid": grid_record(volume.grid), **uids})
    different, dates = patient.different_patients or _are_of_several(records), dicom_times(records)
    doubts = [OTHER_PATIENT_WARNING] * different + _disorder(patient.times, "time") + _disorder(dates, "DICOM date")
    doubts += [
        f"Visits {one} and {other} are the same image."
        for (one, first), (other, second) in itertools.combinations(enumerate(volumes, 1), 2)
        if first.grid == second.grid and np.array_equal(first.array, second.array)
    ]
    for doubt in doubts:
        _log.warning(doubt)
    structures = _structures(patient.structures, records[0], any_series) if patient.structures else []
    return Visits(volumes, records, structures, patient.times or dates, different, doubts)


def _read(path: Path, series: str | None) -> tuple[Volume, dict[str, Any]]:
    name = path.name.lower()
    if name.endswith((*itk_images.READ_SUFFIXES, *nifti.SUFFIXES)) or not name.endswith(pictures.SUFFIXES):
        try:
            return read_volume_and_uids(path, series, None)
        except ChronoRegError:
            # A radiograph has no place in the patient, and so is no volume.
            if not (path.is_file() and dicom.is_dicom(path)):
                raise
    if isinstance(image := pictures.read_image(path), Volume):
        return image, {}
    grey = image[..., :3].mean(axis=-1) if image.ndim == 3 and image.shape[-1] <= 4 else image
    _log.warning("A picture gives no pixel size, so 1 mm is assumed. Only ratios of sizes mean anything.")
    with naming(path, "read"):
        return Volume(grey, Grid(shape=grey.shape, spacing_mm=np.ones(grey.ndim))), {}


def _dimensions(volume: Volume) -> str:
    return "2D" if volume.grid.ndim == 2 else "one slice in 3D" if 1 in volume.grid.shape else "3D"


def _are_of_several(records: list[dict[str, Any]]) -> bool:
    if len(series := [record for record in records if "series_uid" in record]) < 2:
        return False
    # It imports pydicom, which is slow.
    from corelib.io.dicom.objects import are_different_patients

    return are_different_patients(*series)


def _disorder(times: Times | None, kind: str) -> list[str]:
    if not times:
        return []
    return [
        f"By its {kind}, visit {number + 1} ({times.shown(number)}) is earlier than visit {number} "
        f"({times.shown(number - 1)}). Each finding is a change from the first image, so give the earliest first."
        for number in range(1, len(times.values))
        if times.values[number] < times.values[number - 1]
    ]


def _structures(path: Path, first: dict[str, Any], any_series: bool) -> list[Structure]:
    from corelib.io.structures import ANY_SERIES, read_structures

    structures = read_structures(path, first, "the first image", remedy=None if any_series else ANY_SERIES).structures
    if empty := [repr(own.name) for own in structures if not own.coverage]:
        _log.warning("These structures have no volume, and are left out: %s.", ", ".join(empty))
    # A table tells structures apart by their names alone.
    counts = Counter(own.name for own in structures)
    return [
        own if counts[own.name] == 1 else replace(own, name=f"{own.name} ({own.number})")
        for own in structures
        if own.coverage
    ]

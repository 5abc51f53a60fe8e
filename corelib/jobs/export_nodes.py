"""Write what a host holds as DICOM that refers to the right patient, study, frame and slices."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from pydicom import Dataset

from corelib.execution.host_tasks import HostRecord, SceneObject, SceneScan
from corelib.files import writing
from corelib.geometry import Grid, Volume
from corelib.geometry.field import adopt_field
from corelib.geometry.grid import grid_record
from corelib.geometry.structures import pulled
from corelib.io import read_volume
from corelib.io.dicom import objects as dicom_objects
from corelib.io.dicom import read_series, write_series
from corelib.io.dicom.doses import write_dose
from corelib.io.dicom.objects import ImageRecord
from corelib.io.flipping import flipped_axes, right_handed
from corelib.io.structures import read_structures, write_structures
from corelib.jobs.export import export_field
from corelib.json_files import read_record, write_record
from corelib.progress import Progress, silent
from corelib.results.names import RESULT_FILE
from corelib.results.records import FORMAT_VERSION
from corelib.results.verdict import Verdict
from corelib.results.warning_log import collecting_warnings

# Only CT goes far below 0.
_AIR_HU = -500

_log = logging.getLogger(__name__)


def export_nodes(
    scans: Mapping[str, SceneScan],
    objects: Sequence[SceneObject],
    out: Path,
    verdict: Verdict | None,
    progress: Progress = silent,
) -> HostRecord:
    """`out` is new or empty. It appears whole or not at all."""
    done: list[str] = []
    with collecting_warnings() as warnings, writing(out) as folder:
        folder.mkdir()
        progress(0, "Reading the series")
        series = {name: _series_of(scan, folder / name) for name, scan in scans.items()}
        for number, one in enumerate(objects, 1):
            progress(number / (len(objects) + 1), f"Writing {one.name}")
            on, path = series[one.on], folder / f"{one.name}.dcm"
            if one.kind == "image":
                identity = dicom_objects.identity(on, None) | {"SeriesDescription": f"ChronoReg {one.name}"}
                series[one.name] = _written(read_volume(one.path), folder / one.name, on["modality"], identity, verdict)
                done.append(f"{one.name}: a series in the frame of the {one.on}.")
            elif one.kind == "structures":
                done.append(f"{path.name}: an RTSTRUCT of {', '.join(_structures(one.path, on, path, verdict))}.")
            elif one.kind == "dose":
                source = Dataset.from_json(one.tags)
                comment = str(source.get("DoseComment") or "Made by ChronoReg")
                write_dose(right_handed(read_volume(one.path)), on, source, path, comment, verdict)
                done.append(f"{path.name}: an RTDOSE.")
            else:
                _registration(one.path, series, path)
                done.append(f"{path.name}: the registration.")
        if out.is_dir():
            out.rmdir()
    return HostRecord(
        verdict=verdict,
        inputs={},
        settings={},
        device="cpu",
        done=[f"Exported to {out}", *done],
        warnings=[text for text in warnings if not text.startswith("Verdict:")],
    )


def _series_of(scan: SceneScan, folder: Path) -> ImageRecord:
    """The original while the volume lies where that does. Otherwise a new series, in a frame of its own."""
    volume, identity = read_volume(scan.volume), dict[str, Any](scan.patient)
    modality, why = "CT" if volume.array.min() < _AIR_HU else "MR", "It did not come from DICOM"
    if scan.series:
        stored, uids = read_series(scan.series, None)
        original = {**uids, "grid": grid_record(stored.grid)}
        why = "Its series lacks the UIDs to refer to"
        if dicom_objects.is_referable(original):
            if flipped_axes(stored.grid, volume.grid) is not None:
                return original
            identity, why = dicom_objects.identity(original, None), "It has been moved, cropped or resampled"
            del identity["FrameOfReferenceUID"]
        modality = uids["modality"]
    _log.warning(
        "The %s scan is written too, as a new %s series in the folder %r. %s. Import that with the other files.",
        folder.name, modality, folder.name, why,
    )  # fmt: skip
    return _written(volume, folder, modality, identity, None)


def _written(
    volume: Volume, folder: Path, modality: str, identity: Mapping[str, Any], verdict: Verdict | None
) -> ImageRecord:
    write_series(right_handed(volume), folder, modality, identity, verdict=verdict)
    stored, uids = read_series(folder, None)
    return {**uids, "grid": grid_record(stored.grid)}


def _structures(source: Path, series: ImageRecord, path: Path, verdict: Verdict | None) -> list[str]:
    stored, grid = read_structures(source, series, "its scan", remedy=None), Grid(**series["grid"])
    # Contours are traced on the series' own slices.
    still = adopt_field(np.zeros((3, *grid.shape), np.float32), grid, np.eye(4))
    structures = [replace(own, coverage=pulled(own, still)) for own in stored.structures]
    write_structures(replace(stored, structures=structures), grid, series, path, verdict)
    return [own.name for own in structures]


def _registration(folder: Path, series: Mapping[str, ImageRecord], path: Path) -> None:
    record = read_record(folder / RESULT_FILE, FORMAT_VERSION)
    inputs = {role: {"image": role, **series[role]} for role in record["inputs"]}
    write_record(record | {"inputs": inputs}, folder / RESULT_FILE, FORMAT_VERSION)
    export_field(folder, path)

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
from corelib.geometry import Grid
from corelib.geometry.field import adopt_field
from corelib.geometry.grid import grid_record
from corelib.geometry.structures import pulled
from corelib.io import read_volume
from corelib.io.dicom import objects as dicom_objects
from corelib.io.dicom import read_series, write_series
from corelib.io.dicom.doses import write_dose
from corelib.io.dicom.objects import ImageRecord
from corelib.io.dicom.writing import free_series_number, write_derived_series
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
        series: dict[str, ImageRecord] = {name: _series_of(scan, folder / name) for name, scan in scans.items()}
        for number, one in enumerate(objects, 1):
            progress(number / (len(objects) + 1), f"Writing {one.name}")
            on, path = series[one.on], folder / f"{one.name}.dcm"
            if one.kind == "image":
                series[one.name] = _image(one, series, folder / one.name, verdict)
                done.append(f"{one.name}: a series in the frame of the {one.on}.")
            elif one.kind == "structures":
                done.append(f"{path.name}: an RTSTRUCT of {', '.join(_structures(one, on, path, verdict))}.")
            elif one.kind == "dose":
                _dose(one, on, path, verdict)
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
    volume = right_handed(volume)
    return {**write_series(volume, folder, modality, identity), "grid": grid_record(volume.grid)}


def _image(one: SceneObject, series: Mapping[str, ImageRecord], folder: Path, verdict: Verdict | None) -> ImageRecord:
    volume, number = right_handed(read_volume(one.path)), free_series_number(series.values())
    # The average and the MIP owe nothing to the fields.
    verdict = verdict if one.name == "mid_position" else None
    uids = write_derived_series(volume, series[one.on], folder, f"ChronoReg {one.label}", number, verdict)
    return {**uids, "grid": grid_record(volume.grid)}


def _structures(one: SceneObject, series: ImageRecord, path: Path, verdict: Verdict | None) -> list[str]:
    stored, grid = read_structures(one.path, series, "its scan", remedy=None), Grid(**series["grid"])
    # Contours are traced on the series' own slices.
    still = adopt_field(np.zeros((3, *grid.shape), np.float32), grid, np.eye(4))
    structures = [replace(own, coverage=pulled(own, still)) for own in stored.structures]
    write_structures(replace(stored, structures=structures, label=one.label), grid, series, path, verdict)
    return [own.name for own in structures]


def _dose(one: SceneObject, series: ImageRecord, path: Path, verdict: Verdict | None) -> None:
    source, title = Dataset.from_json(one.tags), f"ChronoReg {one.label}, for research"
    if "DoseUnits" not in source:
        _log.warning("Nothing says what unit the dose is in, and it is written as Gy. Check that it is.")
    # Another program's comment is of the dose that this one was made from.
    comment = own if "ChronoReg" in (own := str(source.get("DoseComment"))) or "EQD2" in own.upper() else title
    write_dose(right_handed(read_volume(one.path)), series, source, path, comment, verdict, SeriesDescription=title)


def _registration(folder: Path, series: Mapping[str, ImageRecord], path: Path) -> None:
    record = read_record(folder / RESULT_FILE, FORMAT_VERSION)
    inputs = {role: {"image": role, **series[role]} for role in record["inputs"]}
    write_record(record | {"inputs": inputs}, folder / RESULT_FILE, FORMAT_VERSION)
    export_field(folder, path)

"""Carry an image, labels, structures, points or dose through a result; and export its field."""

import logging
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from corelib.errors import ChronoRegError
from corelib.files import checked_path, naming, reading, writing
from corelib.geometry import Grid, Landmarks, Volume
from corelib.geometry.field import field_in_3d
from corelib.geometry.labels import is_label_map
from corelib.geometry.structures import from_labels, pulled
from corelib.geometry.volume import adopt_volume, lowest_value
from corelib.io import raw, read_landmarks, read_volume, write_field, write_landmarks, write_volume
from corelib.io.dicom import doses, objects, registrations, write_series
from corelib.io.landmarks.coordinates import UnknownCoordinatesError
from corelib.io.structures import SEGMENTATION_SUFFIX, is_segmentation, read_structures, write_structures
from corelib.io.volumes import read_volume_and_uids
from corelib.jobs.dose_sources import read_dose, require_one_patient
from corelib.jobs.mapping import Mapping, read_mapping
from corelib.jobs.outputs import OUTPUTS
from corelib.settings.inputs import LANDMARK_COORDINATES
from corelib.settings.radiotherapy import ApplySettings

_POINT_SUFFIXES = (".json", ".fcsv", ".csv", ".tsv", ".txt", ".pts")
_LEAST_VOLUME_KEPT = 0.5

_log = logging.getLogger(__name__)


def apply_file(
    result: Path,
    source: Path,
    out: Path,
    settings: ApplySettings,
    *,
    series: str | None = None,
    landmark_coordinates: str | None = None,
    overwrite: bool = False,
) -> str:
    """Returns what was done, in a sentence."""
    _check_target(out, result, source, overwrite=overwrite)
    mapping = read_mapping(result, inverse=settings.inverse)
    with reading(source):
        modality, has_segments = objects.modality_of(source), is_segmentation(source)
    if modality == "RTDOSE":
        kind = _dose(mapping, source, out, settings)
    elif modality == "RTSTRUCT" or has_segments:
        kind = _structures(mapping, source, out, settings)
    elif out.name.lower().endswith((SEGMENTATION_SUFFIX, ".dcm")):
        if not (
            settings.kind == "labels" or (settings.kind == "auto" and is_label_map(read_volume(source, series=series)))
        ):
            raise ChronoRegError(f"{out}: That format is for structures. Use .nrrd or .nii, or pass --kind labels.")
        kind = _structures(mapping, source, out, settings)
    elif source.is_file() and source.suffix.lower() in _POINT_SUFFIXES:
        kind = _landmarks(mapping, source, out, landmark_coordinates)
    else:
        kind = _volume(mapping, source, out, settings, series)
    return "Carried {} from the {} image to the {} one: {}".format(kind, *mapping.roles, out)


def export_field(result: Path, out: Path, *, inverse: bool = False, overwrite: bool = False) -> None:
    _check_target(out, result, result, overwrite=overwrite)
    mapping = read_mapping(result, inverse=inverse)
    if out.suffix.lower() != ".dcm":
        write_field(mapping.pulling, out)
        return
    with writing(out) as target:
        for role, image in mapping.record["inputs"].items():
            objects.require_dicom(image, f"the {role} image")
        registrations.write_registration(mapping.pulling, mapping.target, mapping.source, target)


def _check_target(out: Path, result: Path, source: Path, *, overwrite: bool) -> None:
    with naming(checked_path(out), "written"):
        if out.resolve() in {source.resolve(), *((result / name).resolve() for name in OUTPUTS["tune"])}:
            raise ChronoRegError("It would replace its own input. Choose another name.")
        if out.is_dir() and any(out.iterdir()):
            raise ChronoRegError("It is a folder with files. Give a file's name or, for a DICOM series, a new folder.")
        if out.is_file() and not overwrite:
            raise ChronoRegError("It is already there. Choose another name, or pass --overwrite.")


def _landmarks(mapping: Mapping, source: Path, out: Path, coordinates: str | None) -> str:
    grid = Grid(**mapping.source["grid"])
    try:
        points = read_landmarks(source, grid=grid, coordinates=coordinates)
    except UnknownCoordinatesError:
        if not (earlier := mapping.record["settings"]["landmark_coordinates"]):
            raise
        points = read_landmarks(source, grid=grid, coordinates=earlier)
        _log.warning(
            "%s does not say what its numbers mean. They are taken as %s, like the registration's landmarks. "
            "If they are not, set --landmark-coordinates.", source.name, LANDMARK_COORDINATES[earlier],
        )  # fmt: skip
    if not grid.contains(points.points_mm).any():
        raise ChronoRegError(f"{source}: No point lies in {mapping.source_name}. Check its coordinates, and --inverse.")
    write_landmarks(Landmarks(mapping.points(points.points_mm), labels=points.labels), out)
    return f"{len(points)} points"


def _structures(mapping: Mapping, source: Path, out: Path, settings: ApplySettings) -> str:
    stored = read_structures(source, mapping.source, mapping.source_name, remedy=mapping.remedy(settings.any_series))
    field, carried = field_in_3d(mapping.pulling), []
    for own in stored.structures:
        points = None if own.points_mm is None else mapping.points(own.points_mm)
        carried.append(new := replace(own, coverage=pulled(own, field), points_mm=points))
        mapping.warn_if_cut_off(own)
        if new.millilitres < _LEAST_VOLUME_KEPT * own.millilitres:
            _log.warning("%r has lost most of its volume.", own.name)
        if points is not None and out.suffix.lower() != ".dcm":
            _log.warning("The points of %r are left out: only a structure set can hold them.", own.name)
    write_structures(replace(stored, structures=carried), mapping.pulling.grid, mapping.target, out)
    return f"{len(carried)} structures"


def _dose(mapping: Mapping, source: Path, out: Path, settings: ApplySettings) -> str:
    dose, dataset = read_dose(source, mapping.source, mapping.source_name, mapping.remedy(settings.any_series))
    require_one_patient(source, dataset, mapping, allowed=settings.other_patient)
    mapped = _warped(mapping, dose, source, 0.0)
    if out.suffix.lower() == ".dcm":
        assert dataset is not None
        with writing(out) as target:
            objects.require_dicom(mapping.target, f"the {mapping.roles[1]} image")
            doses.write_dose(mapped, mapping.target, dataset, target, "Deformed by ChronoReg")
    else:
        write_volume(mapped, out)
    return "a dose"


def _volume(mapping: Mapping, source: Path, out: Path, settings: ApplySettings, series: str | None) -> str:
    grid, is_raw = Grid(**mapping.source["grid"]), Path(mapping.source["image"]).suffix.lower() in raw.SUFFIXES
    volume, uids = read_volume_and_uids(source, series, grid if is_raw else None)
    _check_place(mapping, volume, uids, source, settings)
    as_labels = settings.kind == "labels" or (settings.kind == "auto" and not uids and is_label_map(volume))
    if as_labels:
        mapped = mapping.pulling.warp(volume, labels=True)
        # With --kind labels, it may hold what no label map does.
        with suppress(ChronoRegError):
            for label in from_labels(volume):
                mapping.warn_if_cut_off(label)
    else:
        mapped = _warped(mapping, volume, source, min(lowest_value(volume), 0))
    if out.suffix or not uids:
        write_volume(mapped, out)
    else:
        with writing(out) as target:
            objects.require_dicom(mapping.target, f"the {mapping.roles[1]} image")
            write_series(mapped, target, uids["modality"], objects.identity(mapping.target, None))
    return "a label map" if as_labels else "an image"


def _check_place(mapping: Mapping, volume: Volume, uids: dict[str, str], path: Path, settings: ApplySettings) -> None:
    """Another series in the source's frame, such as a PET, is fine. The target itself, or another phase, is not."""
    source, target, remedy = mapping.source, mapping.target, mapping.remedy(settings.any_series)
    own_grid = Grid(**source["grid"])
    if volume.grid.ndim != own_grid.ndim:
        raise ChronoRegError(f"{path}: It is {volume.grid.ndim}D, and the field {own_grid.ndim}D.")
    if remedy and uids and source.get("series_uid") not in (None, uids["series_uid"]):
        is_phase = volume.grid == own_grid and uids["modality"] == source.get("modality")
        if is_phase or uids["frame_uid"] != source["frame_uid"] or uids["series_uid"] == target.get("series_uid"):
            raise ChronoRegError(f"{path}: It is another phase or scan than {mapping.source_name}. {remedy}")
    if volume.grid != own_grid and volume.grid == Grid(**target["grid"]):
        _log.warning(
            "%s has the %s image's grid, but is carried from the other. Check --inverse.", path.name, mapping.roles[1]
        )


def _warped(mapping: Mapping, volume: Volume, path: Path, outside: float) -> Volume:
    reached = mapping.pulling.warp(
        adopt_volume(np.ones(volume.grid.shape, np.uint8), volume.grid), outside=0.0, labels=False
    )
    if not reached.array.any():
        raise ChronoRegError(f"{path}: It lies outside {mapping.source_name}. Check its position, and --inverse.")
    return mapping.pulling.warp(volume, outside=outside, labels=False)

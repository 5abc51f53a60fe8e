"""Propagate contours, or map an image, points or a dose, through a result."""

import logging
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from corelib.errors import ChronoRegError
from corelib.files import reading, writing
from corelib.geometry import Grid, Landmarks, Volume
from corelib.geometry.labels import is_label_map
from corelib.geometry.structures import from_labels
from corelib.geometry.volume import adopt_volume, lowest_value
from corelib.io import read_landmarks, read_volume, write_landmarks, write_volume
from corelib.io.dicom import doses, objects, write_series
from corelib.io.doses import read_dose, require_one_patient
from corelib.io.images import raw
from corelib.io.images.volumes import read_volume_and_uids
from corelib.io.landmarks.coordinates import UnknownCoordinatesError
from corelib.io.registered_images import image_of, source_image
from corelib.io.stored_registration import StoredRegistration, check_output, read_radius, read_registration
from corelib.io.structures import SEGMENTATION_SUFFIX, is_segmentation, read_structures, write_structures
from corelib.progress import Progress, silent
from corelib.radiotherapy.energy_transfer import check_energy, density_of, joules_in, transferred
from corelib.results.records.studies import energy_line
from corelib.settings.inputs import LANDMARK_COORDINATES
from corelib.settings.radiotherapy import ENERGY_MASS, ApplySettings

POINT_SUFFIXES = (".json", ".fcsv", ".csv", ".tsv", ".txt", ".pts")
_ONLY_STRUCTURES = "Only structures and label maps can get a margin."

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
    progress: Progress = silent,
) -> str:
    """Returns what was done, in a sentence."""
    check_output(out, result, source, overwrite=overwrite)
    progress(0, "Mapping")
    registration = read_registration(result, inverse=settings.inverse)
    registration.say_verdict()
    with reading(source):
        modality, has_segments = objects.modality_of(source), is_segmentation(source)
    are_points = source.is_file() and source.suffix.lower() in POINT_SUFFIXES
    if settings.margin and (are_points or modality == "RTDOSE"):
        raise ChronoRegError(f"{source}: {_ONLY_STRUCTURES}", "Leave out --margin.")
    radius = read_radius(result, registration.record) if settings.margin else None
    is_transfer = settings.mapping == ENERGY_MASS
    if is_transfer and (
        are_points or has_segments or radius or settings.kind == "labels" or modality not in ("", "RTDOSE")
    ):
        raise ChronoRegError(f"{source}: Only a dose has energy to transfer.", "Leave out --mapping.")
    if modality == "RTDOSE" or is_transfer:
        kind = _dose(result, registration, source, out, settings)
    elif modality == "RTSTRUCT" or has_segments:
        kind = _structures(registration, source, out, settings, radius)
    elif radius or out.name.lower().endswith((SEGMENTATION_SUFFIX, ".dcm")):
        if not (
            settings.kind == "labels" or (settings.kind == "auto" and is_label_map(read_volume(source, series=series)))
        ):
            if radius:
                raise ChronoRegError(f"{source}: {_ONLY_STRUCTURES}", "Leave out --margin, or pass --kind labels.")
            raise ChronoRegError(f"{out}: That format is for structures.", "Use .nrrd or .nii, or pass --kind labels.")
        kind = _structures(registration, source, out, settings, radius)
    elif are_points:
        kind = _landmarks(registration, source, out, landmark_coordinates)
    else:
        kind = _volume(registration, source, out, settings, series)
    return "Mapped {} from the {} image to the {} one: {}".format(kind, *registration.roles, out)


def _landmarks(registration: StoredRegistration, source: Path, out: Path, coordinates: str | None) -> str:
    grid = Grid(**registration.source["grid"])
    try:
        points = read_landmarks(source, grid=grid, coordinates=coordinates)
    except UnknownCoordinatesError:
        if not (earlier := registration.record.settings["landmark_coordinates"]):
            raise
        points = read_landmarks(source, grid=grid, coordinates=earlier)
        _log.warning(
            "%s does not say what its numbers mean. They are taken as %s, like the registration's landmarks. "
            "If they are not, set --landmark-coordinates.", source.name, LANDMARK_COORDINATES[earlier],
        )  # fmt: skip
    if not grid.contains(points.points_mm).any():
        raise ChronoRegError(
            f"{source}: No point lies in {registration.source_name}.", "Check its coordinates, and --inverse."
        )
    mapped = Landmarks(registration.points(points.points_mm), labels=points.labels)
    write_landmarks(mapped, out, verdict=registration.record.verdict)
    return f"{len(points)} points"


def _structures(
    registration: StoredRegistration, source: Path, out: Path, settings: ApplySettings, radius: Volume | None
) -> str:
    stored = read_structures(
        source, registration.source, registration.source_name, remedy=registration.remedy(settings.any_series)
    )
    propagated = registration.structures(stored.structures)
    margins = registration.margins(propagated, radius) if radius else []
    for structure in propagated:
        if structure.points_mm is not None and out.suffix.lower() != ".dcm":
            _log.warning("The points of %r are left out: only an RTSTRUCT can hold them.", structure.name)
    stored = replace(stored, structures=propagated, margins=margins)
    write_structures(stored, registration.resampling.grid, registration.target, out, registration.record.verdict)
    counted = f"{len(propagated)} structure{'s' * (len(propagated) != 1)}"
    return counted + (f", {len(margins)} of them also with a margin," if radius else "")


def _dose(result: Path, registration: StoredRegistration, source: Path, out: Path, settings: ApplySettings) -> str:
    dose, dataset = read_dose(
        source, registration.source, registration.source_name, registration.remedy(settings.any_series)
    )
    require_one_patient(source, dataset, registration, allowed=settings.other_patient)
    mapped, description = _warped(registration, dose, source, 0.0), "Deformed by ChronoReg"
    if settings.mapping == ENERGY_MASS:
        mapped, description = _transferred(result, registration, dose), "Energy/mass by ChronoReg"
    if out.suffix.lower() == ".dcm":
        if dataset is None:
            raise ChronoRegError(f"{out}: Only an RTDOSE can be written as one.", "Use .nrrd or .nii.")
        with writing(out) as target:
            objects.require_dicom(registration.target, f"the {registration.roles[1]} image")
            doses.write_dose(mapped, registration.target, dataset, target, description, registration.record.verdict)
    else:
        write_volume(mapped, out, verdict=registration.record.verdict)
    return "a dose"


def _transferred(result: Path, registration: StoredRegistration, dose: Volume) -> Volume:
    image, modality = source_image(result, registration), registration.source.get("modality")
    found = transferred(dose, density_of(image, registration.source_name, modality), registration.resampling)
    _log.info("%s", energy_line(found.joules, joules_in(found.dose, found.density)))
    # Only a target that is a CT, and is still there, can check it.
    with suppress(ChronoRegError):
        if target := image_of(registration.target):
            role = f"the {registration.roles[1]} image"
            held = joules_in(found.dose, density_of(target, role, registration.target.get("modality")))
            check_energy(found.joules, held, role)
    return found.dose


def _volume(
    registration: StoredRegistration, source: Path, out: Path, settings: ApplySettings, series: str | None
) -> str:
    grid, is_raw = (
        Grid(**registration.source["grid"]),
        Path(registration.source["image"]).suffix.lower() in raw.SUFFIXES,
    )
    volume, uids = read_volume_and_uids(source, series, grid if is_raw else None)
    _check_place(registration, volume, uids, source, settings)
    as_labels = settings.kind == "labels" or (settings.kind == "auto" and not uids and is_label_map(volume))
    if as_labels:
        mapped = registration.resampling.warp(volume, labels=True)
        # With --kind labels, it may hold what no label map does.
        with suppress(ChronoRegError):
            for label in from_labels(volume):
                registration.warn_if_cut_off(label)
    else:
        mapped = _warped(registration, volume, source, min(lowest_value(volume), 0))
    if out.suffix or not uids:
        write_volume(mapped, out, verdict=registration.record.verdict)
    else:
        with writing(out) as target:
            objects.require_dicom(registration.target, f"the {registration.roles[1]} image")
            identity = objects.identity(registration.target, None)
            write_series(mapped, target, uids["modality"], identity, verdict=registration.record.verdict)
    return "a label map" if as_labels else "an image"


def _check_place(
    registration: StoredRegistration, volume: Volume, uids: dict[str, str], path: Path, settings: ApplySettings
) -> None:
    """Another series in the source's frame, such as a PET, is fine. The target itself, or another phase, is not."""
    source, target, remedy = registration.source, registration.target, registration.remedy(settings.any_series)
    own_grid = Grid(**source["grid"])
    if volume.grid.ndim != own_grid.ndim:
        raise ChronoRegError(f"{path}: It is {volume.grid.ndim}D, and the field {own_grid.ndim}D.")
    if remedy and uids and source.get("series_uid") not in (None, uids["series_uid"]):
        is_phase = volume.grid == own_grid and uids["modality"] == source.get("modality")
        if is_phase or uids["frame_uid"] != source["frame_uid"] or uids["series_uid"] == target.get("series_uid"):
            raise ChronoRegError(f"{path}: It is another phase or scan than {registration.source_name}.", remedy)
    if volume.grid != own_grid and volume.grid == Grid(**target["grid"]):
        _log.warning(
            "%s has the %s image's grid, but is mapped from the other. Check --inverse.",
            path.name,
            registration.roles[1],
        )


def _warped(registration: StoredRegistration, volume: Volume, path: Path, outside: float) -> Volume:
    reached = registration.resampling.warp(
        adopt_volume(np.ones(volume.grid.shape, np.uint8), volume.grid), outside=0.0, labels=False
    )
    if not reached.array.any():
        raise ChronoRegError(
            f"{path}: It lies outside {registration.source_name}.", "Check its position, and --inverse."
        )
    return registration.resampling.warp(volume, outside=outside, labels=False)

"""The planning CT, with its structures and its dose."""

import logging
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from corelib.errors import ChronoRegError
from corelib.files import reading
from corelib.geometry import Volume
from corelib.geometry.structures import Structure
from corelib.io.course.doses import GivenDose, read_given
from corelib.io.course.listing import Listing, Scan, files_digest
from corelib.io.dicom import objects
from corelib.io.dicom.slices import listing, scanned
from corelib.io.dicom.structure_sets import structure_references
from corelib.io.doses import require_dose_on
from corelib.io.pairs import LoadedImage
from corelib.io.structures import ANY_SERIES, StoredStructures, read_structures
from corelib.radiotherapy.delivery import dose_on
from corelib.settings.course import CourseInputs, CourseSettings

ROLE = "the planning CT"

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Planning:
    """`each` is one of the `fractions` of `dose`."""

    image: LoadedImage
    stored: StoredStructures | None
    structures_path: Path | None
    dose: GivenDose | None
    fractions: int | None
    each: Volume | None

    @property
    def structures(self) -> list[Structure]:
        return self.stored.structures if self.stored else []

    @cached_property
    def structures_digest(self) -> str:
        return files_digest(filter(None, [self.structures_path]))


def read_planning_image(inputs: CourseInputs) -> LoadedImage:
    """Among several series, it is the one that the structures were drawn on."""
    scan = Scan(inputs.planning, inputs.planning_series)
    with reading(inputs.planning) as source:
        folder = scanned(source) if source.is_dir() and not inputs.planning_series else None
    if folder and folder.series:
        named = folder.series.keys() & _drawn_on(inputs.structures) if len(folder.series) > 1 else {*folder.series}
        with reading(inputs.planning):
            if len(named) != 1:
                remedy = f"Give the planning CT's number or UID with --planning-series:\n{listing(folder.series)}"
                raise ChronoRegError(f"The folder holds {len(folder.series)} series.", remedy)
            folder.require_whole(slices := folder.series[named.pop()])
        scan = scan.found_as(slices)
    image = scan.loaded()
    if image.volume.grid.ndim != 3:
        raise ChronoRegError(f"{inputs.planning}: It is 2D.", "Give the planning CT's volume.")
    return image


def read_planning(image: LoadedImage, inputs: CourseInputs, found: Listing, settings: CourseSettings) -> Planning:
    remedy, path = None if settings.any_series else ANY_SERIES, inputs.structures or found.structures
    if path and not inputs.structures:
        _log.info("The structures are the export's, %s.", path.name)
    stored = read_structures(path, image.record, ROLE, remedy=remedy) if path else None
    dose = read_given([inputs.planned_dose], found.plans) if inputs.planned_dose else _exported_dose(found, settings)
    if not dose:
        if settings.planned_fractions:
            raise ChronoRegError("There is no planned dose for the planned fractions.", "Give it with --planned-dose.")
        return Planning(image, stored, path, None, None, None)
    with reading(dose.path):
        require_dose_on(dose.header, dose.path.parent, image.record, ROLE, remedy)
        if dose.header is not None and objects.are_different_patients(dose.header, image.record):
            if not settings.other_patient:
                raise ChronoRegError(
                    f"It has another patient ID than {ROLE}.", "If that is meant, pass --other-patient."
                )
            _log.warning("The planned dose has another patient ID than %s.", ROLE)
        if not (fractions := settings.planned_fractions or dose.plan.fractions):
            raise ChronoRegError("A whole plan's dose needs its number of fractions.", "Give --planned-fractions.")
        if not np.nan_to_num(dose_on(dose.volume, image.volume.grid)).any():
            raise ChronoRegError(f"It gives no dose within {ROLE}.", "Check that it is this plan's.")
    if dose.plan.fractions not in (None, fractions):
        _log.warning("The plan has %d fractions, but %d were given, and are used.", dose.plan.fractions, fractions)
    return Planning(image, stored, path, dose, fractions, dose.of_one(fractions))


def _drawn_on(structures: Path | None) -> frozenset[str]:
    if structures:
        with reading(structures):
            if objects.modality_of(structures):
                return structure_references(objects.read_object(structures, "RTSTRUCT")).series
    return frozenset()


def _exported_dose(found: Listing, settings: CourseSettings) -> GivenDose | None:
    """Nobody asked for it, so the course goes on without it unless it is plain."""
    try:
        dose = read_given(found.planned_doses, found.plans) if found.planned_doses else None
    except ChronoRegError as error:
        _log.warning("The export's planned dose is not used. %s", error.cause.rpartition(": ")[2])
        return None
    if dose and not (settings.planned_fractions or dose.plan.fractions):
        _log.warning("The export's planned dose is not used, since it has no plan. Give --planned-fractions.")
        return None
    if dose:
        _log.info("The planned dose is the export's, %s.", dose.path.name)
    return dose

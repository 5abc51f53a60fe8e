"""Add up the doses of a 4D study's phases on its reference phase."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from pydicom import Dataset

from corelib.errors import ChronoRegError
from corelib.geometry import Grid, Volume
from corelib.geometry.composing import matrix_field
from corelib.geometry.field import displaced
from corelib.geometry.grid import is_sheared
from corelib.geometry.volume import adopt_volume
from corelib.io import read_volume, write_volume
from corelib.io.dicom import objects
from corelib.io.dicom.doses import with_plans_of, write_dose
from corelib.io.doses import read_dose, require_alike, require_one_patient, scale_of
from corelib.io.phases import phase_named
from corelib.io.registered_images import source_image
from corelib.io.stored_registration import (
    finished_record,
    read_radius,
    read_registration,
    registration_record_in,
    why_no_radius,
)
from corelib.io.structures import ANY_SERIES, read_structures
from corelib.io.tables import dose_tables
from corelib.io.tables.delimited import write_rows
from corelib.io.tables.dose_tables import PhaseDose
from corelib.outputs.signing import sign_off
from corelib.progress import Progress, portion, silent
from corelib.quality.similarity import correlation
from corelib.radiotherapy.accumulation import ScoredStructure, StructureDose, structure_doses
from corelib.radiotherapy.dose_bands import FieldErrors
from corelib.radiotherapy.energy_transfer import EnergyTally
from corelib.reports.phases import dose_report
from corelib.results import names
from corelib.results.folder import ResultFolder
from corelib.results.names import RESULT_FILE
from corelib.results.passed_verdicts import worst_of_phases
from corelib.results.records import DoseRecord, PhasesRecord, RegistrationRecord
from corelib.results.warning_log import collecting_warnings
from corelib.settings.radiotherapy import ENERGY_MASS, AccumulationSettings

_LEVELS = 501
_LIKE_THE_IMAGE = 0.95

_log = logging.getLogger(__name__)


def accumulate_files(
    study: Path,
    doses: Path,
    settings: AccumulationSettings,
    out: Path,
    *,
    structures: Path | None = None,
    overwrite: bool = False,
    progress: Progress = silent,
) -> DoseRecord:
    """`doses` is a table, or one dose that every phase receives."""
    folder, phases = ResultFolder(out, DoseRecord, overwrite=overwrite), finished_record(study, "study")
    if not isinstance(phases, PhasesRecord):
        raise ChronoRegError(f"{study}: It is not a study.", "Give the folder that chronoreg phases wrote.")
    with folder.claimed(None), collecting_warnings() as warnings:
        rows = _weighted(doses, phases.time_weights, settings)
        records = [study / name / RESULT_FILE for name in ("", *phases.names)]
        folder.check([doses, *records, *(row.dose for row in rows), *filter(None, [structures])])
        reference = finished_record(study / phases.reference, "phase").inputs["fixed"]
        remedy = None if settings.any_series else ANY_SERIES
        kept = [study / name for name in (names.STRUCTURES_FILE, names.STRUCTURES_DICOM_FILE)]
        if not structures:
            structures = next(filter(Path.exists, kept), None)
        remedy = None if structures in kept else remedy
        given = (
            read_structures(structures, reference, "the reference phase", remedy=remedy).structures
            if structures
            else []
        )
        warped = read_volume(study / phases.reference / names.WARPED_FILE)
        anatomy = adopt_volume(warped.array, Grid(**reference["grid"]))
        # The reference's own field is zero, and exact.
        used = {
            row.phase: registration_record_in(study / row.phase)
            for row in rows
            if row.weight and row.phase != phases.reference
        }
        why_no_bands = _why_no_bands(study, used) if settings.bands else "They were turned off."
        scored = list(structure_doses(given, anatomy.grid, bands=not why_no_bands))
        uncertain = [name for name in phases.names if name in used and scored and not why_no_bands]
        energy = EnergyTally(anatomy, reference.get("modality")) if settings.mapping == ENERGY_MASS else None
        total, units, dataset = _summed(
            study, rows, anatomy, scored, uncertain, energy, settings, portion(progress, 0, 0.8)
        )
        progress(0.8, "Writing the result")
        largest = float(max([total.array.max(), *(tally.doses.max() for tally in scored)]))
        levels = np.linspace(0, 1.002 * largest, _LEVELS)
        measured = [tally.measured(levels) for tally in scored]
        paths = {"study": study, "doses": doses, "structures": structures}
        record = DoseRecord(
            verdict=worst_of_phases({name: own.verdict for name, own in used.items()}, phases.reference),
            inputs={name: path and str(path.absolute()) for name, path in paths.items()},
            settings=vars(settings),
            device="cpu",
            reference=phases.reference,
            doses=[{"phase": row.phase, "dose": str(row.dose.absolute()), "weight": row.weight} for row in rows],
            units=units or "as given",
            max_dose=largest,
            structures=[own.summary for own in measured],
            why_no_bands=why_no_bands if measured else None,
            joules=energy.joules(total) if energy else None,
            warnings=warnings,
        )
        with folder.drafting() as draft:
            write_volume(total, draft / names.DOSE_FILE, verdict=record.verdict)
            if energy:
                write_volume(energy.density(total), draft / names.DENSITY_FILE, verdict=record.verdict)
            if dataset is not None and objects.is_referable(reference) and not is_sheared(total.grid):
                write_dose(
                    total, reference, dataset, draft / names.DOSE_DICOM_FILE, "Accumulated by ChronoReg", record.verdict
                )
            if measured:
                write_rows(draft / names.DOSE_TABLE_FILE, record.structures)
                _write_histograms(draft / names.DVH_FILE, levels, measured)
            images = {f"Phase {name}": own.inputs["moving"] for name, own in used.items()}
            images = {f"Phase {phases.reference}, the reference": reference, **images}
            signed = sign_off(images, show_patient=settings.show_patient)
            record = folder.finish(record, dose_report(record, anatomy, total, levels, measured, signed))
            progress(1, "Finished")
    return record


def _why_no_bands(study: Path, by_phase: Mapping[str, RegistrationRecord]) -> str | None:
    """A band from only some of the fields would be too narrow."""
    reasons = {name: reason for name, own in by_phase.items() if (reason := why_no_radius(study / name, own))}
    if not reasons:
        return None
    return f"There is no uncertainty radius for phase {', '.join(reasons)}. {' '.join(dict.fromkeys(reasons.values()))}"


def _write_histograms(path: Path, levels: np.ndarray, measured: Sequence[ScoredStructure]) -> None:
    columns = [(own.structure.name, own.curve) for own in measured]
    for own in measured:
        if own.band is not None:
            columns += zip((f"{own.structure.name} (low)", f"{own.structure.name} (high)"), own.band, strict=True)
    dose_tables.write_histograms(path, levels, columns)


def _weighted(source: Path, times: Mapping[str, float], settings: AccumulationSettings) -> list[PhaseDose]:
    """Where no shares are given, they are the phases' parts of the time."""
    phases = list(times)
    is_table = source.suffix.lower() in dose_tables.SUFFIXES
    rows = dose_tables.read_doses(source) if is_table else [PhaseDose(name, source, None) for name in phases]
    if unknown := [row.phase for row in rows if not phase_named(row.phase, phases)]:
        raise ChronoRegError(f"{source}: There is no phase {unknown[0]!r}. The study has {', '.join(phases)}.")
    rows = [replace(row, phase=phase_named(row.phase, phases) or "") for row in rows]
    are_timed = settings.weights == "shares" and all(row.weight is None for row in rows)
    usual = {name: time * len(times) if are_timed else 1.0 for name, time in times.items()}
    rows = [replace(row, weight=usual[row.phase]) if row.weight is None else row for row in rows]
    listed, total = [row.phase for row in rows], sum(row.weight or 0 for row in rows)
    if not total:
        raise ChronoRegError(f"{source}: No dose has a weight above 0.")
    if absent := [name for name in phases if name not in listed]:
        _log.warning("These phases have no dose, and add nothing: %s.", ", ".join(absent))
    if settings.weights == "factors":
        return rows
    if twice := [name for name in phases if listed.count(name) > 1]:
        raise ChronoRegError(f"{source}: Phase {twice[0]} is listed twice.", "To add up beams, pass --weights factors.")
    if not are_timed:
        _log.info("The weights add up to %g, and are scaled to 1.", total)
    return [replace(row, weight=(row.weight or 0) / total) for row in rows]


def _summed(
    study: Path,
    rows: Sequence[PhaseDose],
    anatomy: Volume,
    scored: Sequence[StructureDose],
    uncertain: Sequence[str],
    energy: EnergyTally | None,
    settings: AccumulationSettings,
    progress: Progress,
) -> tuple[Volume, str | None, Dataset | None]:
    """The sum; its units, if they are known; and the first dose's data set, if all are DICOM.

    The errors of the `uncertain` phases are drawn.
    """
    total, first, scales = np.zeros(anatomy.grid.shape, np.float32), None, []
    remedy = None if settings.any_series else ANY_SERIES
    for number, row in enumerate(rows):
        progress(number / len(rows), f"Phase {row.phase}")
        registration, weight = read_registration(study / row.phase), row.weight or 0.0
        # One dose for all phases stands still while the patient breathes, so it belongs to none of them.
        is_shared = (
            len({other.phase for other in rows if other.dose == row.dose}) == len({other.phase for other in rows}) > 1
        )
        role = "the study" if is_shared else f"phase {row.phase}"
        dose, dataset = read_dose(row.dose, registration.source, role, remedy, any_phase=is_shared)
        require_one_patient(row.dose, dataset, registration, allowed=settings.other_patient)
        scales.append(scale_of(row.dose, dose, dataset, weight))
        mapped = registration.field.warp(dose, outside=np.nan, labels=False).array
        if np.isnan(mapped).all():
            raise ChronoRegError(f"{row.dose}: It lies outside phase {row.phase}.", "Check that it is this study's.")
        if dataset is None and correlation(mapped[::2, ::2, ::2], anatomy.array[::2, ::2, ::2]) > _LIKE_THE_IMAGE:
            raise ChronoRegError(f"{row.dose}: Its values follow those of the study's own image.", "Give a dose.")
        dose, field = adopt_volume(dose.array.astype(np.float32, copy=False), dose.grid), registration.field
        if energy:
            for tally in scored:
                tally.is_reached &= dose.grid.contains(displaced(field, tally.samples.points_mm))
            # Energy over mass belongs to whole voxels, so the structures are scored on those.
            dose = energy.transfer(dose, source_image(study / row.phase, registration), field, weight)
            mapped, field = dose.array, matrix_field(np.eye(4), dose.grid)
        total += np.float32(weight) * np.nan_to_num(mapped)
        errors = None
        if row.phase in uncertain:
            errors = FieldErrors(read_radius(study / row.phase, registration.record), uncertain.index(row.phase))
        for tally in scored:
            tally.add(dose, field, weight, errors)
        first = dataset if first is None or dataset is None else with_plans_of(first, dataset)
    require_alike(scales, are_shares=settings.weights == "shares")
    return adopt_volume(total, anatomy.grid), scales[0].units, first

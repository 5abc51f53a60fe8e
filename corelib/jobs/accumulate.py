"""Add up the doses of a 4D study's phases on its reference phase."""

import logging
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from pydicom import Dataset

from corelib.errors import ChronoRegError
from corelib.geometry import DisplacementField, Grid, Volume
from corelib.geometry.field import displaced
from corelib.geometry.grid import is_sheared
from corelib.geometry.sampling import values_at_points
from corelib.geometry.structures import Structure
from corelib.geometry.volume import adopt_volume
from corelib.io import read_volume, write_volume
from corelib.io.dicom import doses, objects
from corelib.io.doses import read_dose, require_alike, require_one_patient, scale_of
from corelib.io.stored_registration import finished_record, read_registration
from corelib.io.structures import ANY_SERIES, read_structures
from corelib.io.tables import dose_tables
from corelib.io.tables.delimited import write_rows, write_table
from corelib.io.tables.dose_tables import PhaseDose
from corelib.jobs import outputs
from corelib.jobs.phases import phase_named
from corelib.jobs.result_folder import alone_in_out, check_result_folder, filling, write_summaries
from corelib.progress import Progress, portion, silent
from corelib.quality.dose import DoseSamples, dose_samples, dose_volume
from corelib.quality.similarity import correlation
from corelib.records import RESULT_FILE
from corelib.reports.phases import dose_report
from corelib.results.warning_log import collecting_warnings
from corelib.settings.radiotherapy import AccumulationSettings

_LEVELS = 501
_LIKE_THE_IMAGE = 0.95

_log = logging.getLogger(__name__)


@alone_in_out
def accumulate_files(
    study: Path,
    source: Path,
    settings: AccumulationSettings,
    out: Path,
    *,
    structures: Path | None = None,
    overwrite: bool = False,
    progress: Progress = silent,
) -> dict[str, Any]:
    """Returns the content of result.json. `source` is a table, or one dose that every phase receives."""
    began, phases = time.perf_counter(), finished_record(study, "study")
    if phases.get("task") != "phases":
        raise ChronoRegError(f"{study}: It is not a study.", "Give the folder that chronoreg phases wrote.")
    with collecting_warnings() as warnings:
        rows = _weighted(source, [phase["name"] for phase in phases["phases"]], settings)
        records = [study / name / RESULT_FILE for name in ("", *(phase["name"] for phase in phases["phases"]))]
        inputs = [source, *records, *(row.dose for row in rows), *filter(None, [structures])]
        check_result_folder(out, "accumulate", inputs, overwrite=overwrite)
        reference = finished_record(study / phases["reference"], "phase")["inputs"]["fixed"]
        remedy = None if settings.any_series else ANY_SERIES
        kept = [study / name for name in (outputs.STRUCTURES_FILE, outputs.STRUCTURES_DICOM_FILE)]
        if not structures:
            structures = next(filter(Path.exists, kept), None)
        given = (
            read_structures(
                structures, reference, "the reference phase", remedy=None if structures in kept else remedy
            ).structures
            if structures
            else []
        )
        anatomy = adopt_volume(
            read_volume(study / phases["reference"] / outputs.WARPED_FILE).array, Grid(**reference["grid"])
        )
        scored = list(_to_score(given, anatomy.grid))
        total, units, dataset = _summed(study, rows, anatomy, scored, settings, portion(progress, 0, 0.8))
        progress(0.8, "Writing the result")
        largest = float(max([total.array.max(), *(tally.doses.max() for tally in scored)]))
        levels = np.linspace(0, 1.002 * largest, _LEVELS)
        measured = [tally.measured(levels) for tally in scored]
    record = {
        "task": "accumulate",
        "inputs": {
            "study": str(study.absolute()),
            "doses": str(source.absolute()),
            "structures": structures and str(structures.absolute()),
        },
        "settings": vars(settings),
        "device": "cpu",
        "reference": phases["reference"],
        "doses": [{"phase": row.phase, "dose": str(row.dose.absolute()), "weight": row.weight} for row in rows],
        "units": units or "as given",
        "max_dose": largest,
        "structures": [summary for _, summary, _ in measured],
        "seconds": {},
        "warnings": warnings,
    }
    with filling(out, "accumulate") as draft:
        write_volume(total, draft / outputs.DOSE_FILE)
        if dataset is not None and objects.is_referable(reference) and not is_sheared(total.grid):
            doses.write_dose(total, reference, dataset, draft / outputs.DOSE_DICOM_FILE, "Accumulated by ChronoReg")
        if measured:
            summaries, curves = record["structures"], np.transpose([levels, *(curve for *_, curve in measured)])
            write_rows(draft / outputs.DOSE_TABLE_FILE, summaries)
            write_table(
                draft / outputs.DVH_FILE, ["dose", *(row["name"] for row in summaries)], curves.round(5).tolist()
            )
        report = dose_report(record, anatomy, total, levels, [(structure, curve) for structure, _, curve in measured])
        write_summaries(draft, record, report, time.perf_counter() - began)
        progress(1, "Finished")
    return record


def _weighted(source: Path, names: Sequence[str], settings: AccumulationSettings) -> list[PhaseDose]:
    is_table = source.suffix.lower() in dose_tables.SUFFIXES
    rows = dose_tables.read_doses(source) if is_table else [PhaseDose(name, source, None) for name in names]
    if unknown := [row.phase for row in rows if not phase_named(row.phase, names)]:
        raise ChronoRegError(f"{source}: There is no phase {unknown[0]!r}. The study has {', '.join(names)}.")
    rows = [
        replace(row, phase=phase_named(row.phase, names) or "", weight=1.0 if row.weight is None else row.weight)
        for row in rows
    ]
    listed, total = [row.phase for row in rows], sum(row.weight or 0 for row in rows)
    if not total:
        raise ChronoRegError(f"{source}: No dose has a weight above 0.")
    if absent := [name for name in names if name not in listed]:
        _log.warning("These phases have no dose, and add nothing: %s.", ", ".join(absent))
    if settings.weights == "factors":
        return rows
    if twice := [name for name in names if listed.count(name) > 1]:
        raise ChronoRegError(f"{source}: Phase {twice[0]} is listed twice.", "To add up beams, pass --weights factors.")
    _log.info("The weights add up to %g, and are scaled to 1.", total)
    return [replace(row, weight=(row.weight or 0) / total) for row in rows]


@dataclass
class _Scored:
    """A structure's points, the dose that they have received so far, and whether every dose has reached them."""

    structure: Structure
    samples: DoseSamples

    def __post_init__(self) -> None:
        self.doses, self.is_reached = (
            np.zeros(len(self.samples.shares), np.float32),
            np.ones(len(self.samples.shares), bool),
        )

    def add(self, dose: Volume, field: DisplacementField, weight: float) -> None:
        moved = displaced(field, self.samples.points_mm)
        values = values_at_points(dose.array[None], dose.grid, moved, outside=np.nan)[0]
        self.is_reached &= np.isfinite(values)
        self.doses += np.float32(weight) * np.nan_to_num(values)

    def measured(self, levels: np.ndarray) -> tuple[Structure, dict[str, Any], np.ndarray]:
        structure, histogram = self.structure, dose_volume(self.samples, self.doses)
        beyond = self.samples.shares[~self.is_reached].sum()
        if beyond > 0.005 or not self.is_reached[self.samples.is_within].all():
            part = f"{100 * beyond:.1f} %" if beyond >= 0.001 else "The rim"
            _log.warning("%s of %r lies beyond a dose's grid, where the dose counts as 0.", part, structure.name)
        summary = {
            "name": structure.name,
            "volume_ml": structure.millilitres,
            "mean": histogram.mean,
            "min": histogram.least,
        }
        summary |= {"d95": histogram.dose_to(95), "d2": histogram.dose_to(2), "max": histogram.largest}
        return structure, summary, histogram.percent_receiving(levels)


def _to_score(structures: Sequence[Structure], grid: Grid) -> Iterator[_Scored]:
    for structure in structures:
        if samples := dose_samples(structure, grid):
            yield _Scored(structure, samples)
        else:
            _log.warning("%r has no volume in the reference phase, and is left out.", structure.name)


def _summed(
    study: Path,
    rows: Sequence[PhaseDose],
    anatomy: Volume,
    scored: Sequence[_Scored],
    settings: AccumulationSettings,
    progress: Progress,
) -> tuple[Volume, str | None, Dataset | None]:
    """The sum; its units, if they are known; and the first dose's data set, if all are DICOM."""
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
        total += np.float32(weight) * np.nan_to_num(mapped)
        dose = adopt_volume(dose.array.astype(np.float32, copy=False), dose.grid)
        for tally in scored:
            tally.add(dose, registration.field, weight)
        first = dataset if first is None or dataset is None else doses.with_plans_of(first, dataset)
    require_alike(scales, are_shares=settings.weights == "shares")
    return adopt_volume(total, anatomy.grid), scales[0].units, first

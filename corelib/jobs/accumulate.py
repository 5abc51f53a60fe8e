"""Add up the doses of a 4D study's phases on its reference phase."""

import logging
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from pydicom import Dataset

from corelib.errors import ChronoRegError
from corelib.geometry import Grid, Volume
from corelib.geometry.grid import is_sheared
from corelib.geometry.structures import Structure
from corelib.geometry.volume import adopt_volume
from corelib.io import dose_tables, read_volume, write_volume
from corelib.io.dicom import doses, objects
from corelib.io.dose_tables import PhaseDose
from corelib.io.structures import ANY_SERIES, read_structures
from corelib.io.tables import write_rows, write_table
from corelib.jobs import outputs
from corelib.jobs.mapping import finished_record, read_dose, read_mapping
from corelib.jobs.phases import phase_named
from corelib.jobs.result_folder import check_result_folder, filling, write_summaries
from corelib.jobs.warning_log import collecting_warnings
from corelib.progress import Progress, portion, silent
from corelib.quality.dose import dose_volume
from corelib.records import RESULT_FILE
from corelib.reports.phases import dose_report
from corelib.settings.radiotherapy import AccumulationSettings

_LEVELS = 501

_log = logging.getLogger(__name__)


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
        raise ChronoRegError(f"{study}: It is not a study. Give the folder that chronoreg phases wrote.")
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
        total, covered, dataset = _summed(study, rows, Grid(**reference["grid"]), remedy, portion(progress, 0, 0.8))
        progress(0.8, "Writing the result")
        levels = np.linspace(0, 1.002 * float(total.array.max()), _LEVELS)
        measured = [found for own in given if (found := _measured(own, total, covered, levels))]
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
        "units": "as given" if dataset is None else _units(dataset),
        "max_dose": float(total.array.max()),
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
        anatomy = read_volume(study / phases["reference"] / outputs.WARPED_FILE)
        report = dose_report(record, anatomy, total, levels, [(own, curve) for own, _, curve in measured])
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
        raise ChronoRegError(f"{source}: Phase {twice[0]} is listed twice. To add up beams, pass --weights factors.")
    _log.info("The weights add up to %g, and are scaled to 1.", total)
    return [replace(row, weight=(row.weight or 0) / total) for row in rows]


def _units(dataset: Dataset) -> str:
    units, kind = str(dataset.get("DoseUnits") or "GY"), str(dataset.get("DoseType") or "PHYSICAL")
    return ("Gy" if units == "GY" else units.lower()) + ("" if kind == "PHYSICAL" else f" ({kind.lower()})")


def _summed(
    study: Path, rows: Sequence[PhaseDose], grid: Grid, remedy: str | None, progress: Progress
) -> tuple[Volume, np.ndarray, Dataset | None]:
    """The sum; where every dose reaches; and the first dose's data set, if all are DICOM."""
    total, covered, first, units = np.zeros(grid.shape, np.float32), np.ones(grid.shape, bool), None, set()
    for number, row in enumerate(rows):
        progress(number / len(rows), f"Phase {row.phase}")
        mapping = read_mapping(study / row.phase)
        # One dose for all phases stands still while the patient breathes, so it belongs to none of them.
        is_shared = len({own.phase for own in rows if own.dose == row.dose}) == len({own.phase for own in rows}) > 1
        dose, dataset = read_dose(row.dose, mapping.source, f"phase {row.phase}", remedy, any_phase=is_shared)
        units.add("an unknown unit" if dataset is None else _units(dataset))
        if len(units) > 1:
            raise ChronoRegError(f"{row.dose}: The doses are in {' and '.join(sorted(units))}. Give all in one.")
        if not np.isfinite(dose.array).all():
            raise ChronoRegError(f"{row.dose}: It holds NaN or infinite doses. Set them to 0, or compute them again.")
        mapped = mapping.field.warp(dose, outside=np.nan).array
        if np.isnan(mapped).all():
            raise ChronoRegError(f"{row.dose}: It lies outside phase {row.phase}. Check that it is this study's.")
        covered &= np.isfinite(mapped)
        total += np.float32(row.weight) * np.nan_to_num(mapped)
        first = dataset if first is None or dataset is None else doses.with_plans_of(first, dataset)
    return adopt_volume(total, grid), covered, first


def _measured(
    structure: Structure, dose: Volume, covered: np.ndarray, levels: np.ndarray
) -> tuple[Structure, dict[str, Any], np.ndarray] | None:
    if not (histogram := dose_volume(dose, structure)):
        _log.warning("%r has no volume in the reference phase, and is left out.", structure.name)
        return None
    inside = structure.on(dose.grid)
    if (beyond := inside[~covered].sum() / inside.sum()) > 0.005:
        _log.warning(
            "%.0f %% of %r lies beyond a dose's grid, where the dose counts as 0.", 100 * beyond, structure.name
        )
    summary = {"name": structure.name, "volume_ml": structure.millilitres, "mean": histogram.mean}
    summary |= {
        name: histogram.dose_to(percent) for name, percent in (("min", 100), ("d95", 95), ("d2", 2), ("max", 0))
    }
    return structure, summary, histogram.percent_receiving(levels)

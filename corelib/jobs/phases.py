"""Register each phase of a 4D study to one of them, and write what the fields say of breathing."""

import logging
import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from corelib.errors import ChronoRegError
from corelib.files import reading
from corelib.geometry import DisplacementField, Grid
from corelib.geometry.grid import grid_record
from corelib.io import read_field, write_volume
from corelib.io.dicom import objects, structure_sets
from corelib.io.pairs import LoadedImage, LoadedPair, joins_patients
from corelib.io.phases import Phase, file_phases, find_phases, phase_named
from corelib.io.structures import ANY_SERIES, StoredStructures, read_structures, write_structures
from corelib.io.tables.delimited import write_rows
from corelib.outputs.registration import RegistrationFiles, registration_record
from corelib.progress import Progress, portion, silent
from corelib.quality.structures import cut_off
from corelib.radiotherapy.breathing import Track, litres, lungs_of
from corelib.radiotherapy.ventilation import ventilation
from corelib.registration.methods import Method, Solution, method_of
from corelib.registration.qa.assessing import assess
from corelib.reports.phases import phases_report
from corelib.results import names
from corelib.results.folder import ResultFolder
from corelib.results.names import FIELD_FILE
from corelib.results.passed_verdicts import worst_of_phases
from corelib.results.records import PhasesRecord, RegistrationRecord
from corelib.results.verdict import Verdict
from corelib.results.warning_log import collecting_warnings
from corelib.settings.quality import QualitySettings
from corelib.settings.radiotherapy import PhaseSettings
from corelib.settings.registration import RegistrationSettings

_LEAST_BREATH = 0.01
_MOST_BREATH = 0.6

_log = logging.getLogger(__name__)


def register_phases(
    study: Path | Sequence[Path],
    settings: RegistrationSettings,
    options: PhaseSettings,
    quality: QualitySettings,
    out: Path,
    *,
    labels: Sequence[str] = (),
    structures: Path | None = None,
    overwrite: bool = False,
    progress: Progress = silent,
) -> PhasesRecord:
    """`study` is a folder or a 4D file, or files with their `labels`."""
    folder, given = ResultFolder(out, PhasesRecord, overwrite=overwrite), [study] if isinstance(study, Path) else study
    if settings.paths:
        raise ChronoRegError("One start cannot suit every phase.", "Choose an initial alignment by its name.")
    if options.margin and not (structures and quality.uncertainty):
        raise ChronoRegError(
            "A margin needs structures, and their uncertainty.", "Give --structures, and leave out --no-uncertainty."
        )
    with folder.claimed(None):
        with collecting_warnings() as warnings:
            progress(0, "Sorting the phases")
            phases = find_phases(study, options.phase) if isinstance(study, Path) else file_phases(study, labels)
            folders = [phase.name for phase in phases]
            folder.check([*given, *filter(None, [structures])], folders)
            method = method_of(settings)
            volumes = _lung_volumes(phases, portion(progress, 0.02, 0.1))
            extremes = _extremes(volumes)
            reference = _reference(phases, extremes, options, structures)
            fixed = _loaded(reference)
            stored = None
            if structures:
                remedy = None if options.any_series else f"Choose its own phase as the reference. {ANY_SERIES}"
                stored = read_structures(structures, fixed.record, f"phase {reference.name}", remedy=remedy)
        followed = (
            [structure for structure in stored.structures if structure.coverage or structure.points_mm is not None]
            if stored
            else []
        )
        tracks, rows, verdicts = [Track(own, fixed.volume.grid, options.margin) for own in followed], [], {}

        with folder.drafting() as draft:
            for number, phase in enumerate(phases):
                share = portion(progress, 0.1 + 0.8 * number / len(phases), 0.1 + 0.8 * (number + 1) / len(phases))
                moving = None if phase is reference else phase
                of_phase = _register(fixed, moving, method, quality, draft / phase.name, tracks, share)
                _log.info("Phase %s is registered.", phase.name)
                warnings += [f"Phase {phase.name}: {text}" for text in of_phase.warnings if text not in warnings]
                rows.append({"name": phase.name, "lung_litres": volumes.get(phase.name), **of_phase.row()})
                verdicts[phase.name] = of_phase.verdict
            verdict = worst_of_phases(verdicts, reference.name)
            breathing = None
            if extremes:
                progress(0.9, "Mapping ventilation")
                lungs = lungs_of(fixed.volume)
                assert lungs
                exhale, inhale = (read_field(draft / extremes[role] / FIELD_FILE) for role in ("exhale", "inhale"))
                breathing = ventilation(lungs, exhale, inhale, options.ventilation_blur_mm)
                write_volume(breathing, draft / names.VENTILATION_FILE, verdict=verdict)
            progress(0.95, "Writing the report")
            write_rows(draft / names.PHASES_FILE, rows)
            if structures and stored:
                with collecting_warnings() as lost:
                    _write_motion(draft, structures, stored, tracks, fixed, verdict)
                warnings += lost
            record = PhasesRecord(
                verdict=verdict,
                inputs={"study": str(given[0].absolute()), "structures": structures and str(structures.absolute())},
                settings=settings.record() | vars(options) | vars(quality) | {"params": method.params},
                device=method.device,
                reference=reference.name,
                exhale=extremes.get("exhale"),
                inhale=extremes.get("inhale"),
                grid=fixed.record["grid"],
                phases=rows,
                structures=[track.summary() for track in tracks],
                warnings=warnings,
            )
            record = folder.finish(record, phases_report(record, fixed.volume, breathing))
            progress(1, "Finished")
    return record


def _lung_volumes(phases: Sequence[Phase], progress: Progress) -> dict[str, float]:
    """Empty unless each phase has lungs. It also reads every phase, so that a bad one fails before any work."""
    volumes, grids = {}, []
    for number, phase in enumerate(phases):
        progress(number / len(phases), "Finding the lungs")
        volume = phase.load()[0]
        grids.append(volume.grid)
        try:
            _require_same_extent(volume.grid, grids[0], phases[0].name)
            lungs = lungs_of(volume)
        except ChronoRegError as error:
            raise error.about(f"Phase {phase.name}") from error
        volumes[phase.name] = litres(lungs) if lungs else 0.0
    if lacking := [name for name, value in volumes.items() if not value]:
        _log.warning(
            "No lungs were found in phase %s, so there is no inhale, exhale or ventilation.", ", ".join(lacking)
        )
    return {} if lacking else volumes


def _require_same_extent(grid: Grid, first: Grid, name: str) -> None:
    """A phase that covers less would pass for exhale."""
    if grid.ndim != 3:
        raise ChronoRegError("It is 2D, but a study's phases are volumes.", "chronoreg batch registers 2D pairs.")
    if (abs(np.sort(grid.extent_mm) - np.sort(first.extent_mm)) > 0.9 * first.spacing_mm.max()).any():
        sizes = [" x ".join(f"{side:.0f}" for side in side_grid.extent_mm) for side_grid in (grid, first)]
        raise ChronoRegError(f"It covers {sizes[0]} mm, and phase {name} {sizes[1]} mm.", "Crop all phases alike.")


def _extremes(volumes: dict[str, float]) -> dict[str, str]:
    if not volumes:
        return {}
    exhale, *_, inhale = sorted(volumes, key=volumes.__getitem__)
    if not _LEAST_BREATH < (breath := volumes[inhale] / volumes[exhale] - 1) < _MOST_BREATH:
        _log.warning("The lungs' volume changes by %.1f %%, which is unlike breathing. Check the phases.", 100 * breath)
    return {"exhale": exhale, "inhale": inhale}


def _reference(
    phases: Sequence[Phase], extremes: dict[str, str], options: PhaseSettings, structures: Path | None
) -> Phase:
    by_name = {phase.name: phase for phase in phases}
    if options.reference is not None:
        wanted = str(options.reference)
        if name := phase_named(wanted, list(by_name)) or extremes.get(wanted.strip().lower()):
            return by_name[name]
        raise ChronoRegError(f"There is no phase {wanted!r}.", f"Choose one of {', '.join([*by_name, *extremes])}.")
    if not structures:
        return by_name[extremes["exhale"]] if extremes else phases[0]
    with reading(structures):
        if objects.modality_of(structures):
            references = structure_sets.structure_references(objects.read_object(structures, "RTSTRUCT"))
            if drawn_on := [phase for phase in phases if references.is_on(phase.uids)]:
                return drawn_on[0]
        raise ChronoRegError(
            "It does not name one of the phases as its own.", "Give the one it was drawn on as the reference."
        )


def _loaded(phase: Phase) -> LoadedImage:
    volume, source = phase.load()
    record = {**source, "phase": phase.name, "mask": None, "landmarks": None, "grid": grid_record(volume.grid)}
    return LoadedImage(volume, None, None, record)


def _register(
    fixed: LoadedImage,
    phase: Phase | None,
    method: Method,
    quality: QualitySettings,
    folder: Path,
    tracks: Sequence[Track],
    progress: Progress,
) -> RegistrationRecord:
    """The reference, for which `phase` is None, gets a field of zeros, so that every phase has a folder."""
    with collecting_warnings() as warnings:
        place, moving = ResultFolder(folder, RegistrationRecord), _loaded(phase) if phase else fixed
        pair = LoadedPair(fixed, moving, joins_patients(fixed, moving))
        if phase:
            solution = method.solve(pair.images, portion(progress, 0, 0.4), both_ways=quality.consistency)
        else:
            still = DisplacementField(np.zeros((*fixed.volume.grid.shape, 3), np.float32), fixed.volume.grid)
            solution = Solution(method, pair.images, method.result(still, "none", 0.0))
        files, asked = RegistrationFiles(folder, solution), method.settings.record() | vars(quality)
        assessment = assess(solution, quality, portion(progress, 0.4, 1), meanwhile=files.write)
        if phase and not assessment.radius and any(track.has_margin for track in tracks):
            cause = f"Phase {phase.name} has no uncertainty radius. {assessment.uncertainty['basis']}"
            raise ChronoRegError(cause, "Leave out --margin.")
        for track in tracks:
            track.follow(solution.result.field, assessment.radius if phase else None)
        record = registration_record(RegistrationRecord, pair, asked, assessment, warnings=warnings)
        return place.finish(record, files.finish(record, assessment))


def _write_motion(
    folder: Path,
    source: Path,
    stored: StoredStructures,
    tracks: Sequence[Track],
    reference: LoadedImage,
    verdict: Verdict | None,
) -> None:
    rows = [{name: value for name, value in track.summary().items() if not isinstance(value, list)} for track in tracks]
    write_rows(folder / names.MOTION_FILE, rows)
    for concern in filter(None, (cut_off(track.structure.name, track.beyond) for track in tracks)):
        _log.warning("In some phase, %s", concern)
    solid = [track for track in tracks if track.structure.coverage]
    margins = [track.itv_with_margin for track in solid if track.has_margin]
    itvs = replace(stored, structures=[track.itv for track in solid], margins=margins)
    if not itvs.structures:
        return
    # As they were given: on the reference's voxels, small ones would change their dose or vanish.
    if stored.grid:
        write_structures(stored, stored.grid, reference.record, folder / names.STRUCTURES_FILE)
    else:
        shutil.copyfile(source, folder / names.STRUCTURES_DICOM_FILE)
    for name in [names.ITV_FILE, *[names.ITV_DICOM_FILE] * objects.is_referable(reference.record)]:
        write_structures(itvs, reference.volume.grid, reference.record, folder / name, verdict)

"""Register each phase of a 4D study to one of them, and write its mid-position, structures and ventilation."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from corelib.errors import ChronoRegError
from corelib.files import DRAFT_PREFIX, reading, staging
from corelib.geometry import DisplacementField, Grid, Volume
from corelib.geometry.grid import grid_record
from corelib.io import read_field, write_volume
from corelib.io.dicom import objects, structure_sets
from corelib.io.pairs import LoadedImage, LoadedPair, joins_patients
from corelib.io.phases import Phase, file_phases, find_phases, phase_named, read_once
from corelib.io.shelf import Shelf
from corelib.io.structures import ANY_SERIES, read_structures
from corelib.io.tables.delimited import write_rows
from corelib.outputs.registration import RegistrationFiles, registration_record
from corelib.outputs.signing import sign_off
from corelib.outputs.study import StudyStructures, write_images
from corelib.progress import Progress, portion, silent
from corelib.radiotherapy.breathing import Track, litres, lungs_of
from corelib.radiotherapy.cycle import FEWEST_PHASES, Cycle, outwards
from corelib.radiotherapy.mid_position import breath_images, mid_position
from corelib.radiotherapy.time_weights import usual_weights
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
    if options.itv_margin_mm and not structures:
        raise ChronoRegError("An ITV's margin needs structures.", "Give --structures.")
    with folder.claimed(None), staging(folder.path, DRAFT_PREFIX) as scratch:
        with collecting_warnings() as warnings:
            progress(0, "Sorting the phases")
            phases = find_phases(study, options.phase) if isinstance(study, Path) else file_phases(study, labels)
            folders = [phase.name for phase in phases]
            slices = [Path(phase.uids["first_file"]) for phase in phases if phase.uids]
            folder.check([*given, *slices, *filter(None, [structures])], folders)
            method, weights = method_of(settings), _time_weights(folders, options.time_weights)
            shelf = Shelf(scratch)
            phases = [read_once(phase, shelf) if phase.uids else phase for phase in phases]
            volumes = _lung_volumes(phases, portion(progress, 0.02, 0.08))
            extremes = _extremes(volumes)
            reference = _reference(phases, extremes, options, structures)
            fixed = _loaded(reference)
            drawn = _structures(structures, fixed, options) if structures else None
        rows, verdicts, tracks = [], {}, drawn.tracks if drawn else []

        with folder.drafting() as draft:
            run = _Study(fixed, method, quality, drawn, draft)
            has_cycle = options.cycle and len(phases) >= FEWEST_PHASES
            if has_cycle:
                run.register_cycle(phases, shelf, portion(progress, 0.08, 0.3))
            each = portion(progress, 0.3 if has_cycle else 0.08, 0.8)
            for number, phase in enumerate(phases):
                of_phase = run.finish(phase, portion(each, number / len(phases), (number + 1) / len(phases)))
                _log.info("Phase %s is registered.", phase.name)
                warnings += [f"Phase {phase.name}: {text}" for text in of_phase.warnings if text not in warnings]
                own = {"name": phase.name, "lung_litres": volumes.get(phase.name), "time_weight": weights[phase.name]}
                rows.append(own | of_phase.row())
                verdicts[phase.name] = of_phase.verdict
            verdict = worst_of_phases(verdicts, reference.name)
            progress(0.8, "Mapping ventilation")
            breathing = _ventilation(draft, fixed.volume, extremes, options, verdict) if extremes else None
            fields = ((read_field(draft / name / FIELD_FILE), weight) for name, weight in weights.items())
            middle = mid_position(fixed.volume.grid, fields)
            images = breath_images(middle, _with_fields(phases, draft, portion(progress, 0.83, 0.92)), weights, shelf)
            progress(0.92, "Writing the images")
            write_rows(draft / names.PHASES_FILE, rows)
            centred = [middle.carried(track.structure) for track in tracks]
            with collecting_warnings() as lost:
                written = write_images(draft, images, fixed, [phase.uids for phase in phases], verdict)
                if drawn:
                    paths = draft / names.MID_STRUCTURES_FILE, draft / names.MID_STRUCTURES_DICOM_FILE
                    drawn.write_on(written[names.MID_POSITION_FILE], centred, paths, "mid-position", verdict)
                    drawn.write_motion(draft, fixed.record, written, verdict)
            progress(0.95, "Writing the report")
            series = {
                names.SERIES_FOLDERS[name]: own["series_uid"] for name, own in written.items() if "series_uid" in own
            }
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
                used_cycle=has_cycle,
                series=series or None,
                warnings=warnings + lost,
            )
            signed = sign_off(run.images, show_patient=quality.show_patient)
            report = phases_report(record, fixed.volume, breathing, images, centred, tracks, signed)
            record = folder.finish(record, report)
            progress(1, "Finished")
    return record


def _time_weights(phases: Sequence[str], given: Sequence[str]) -> dict[str, float]:
    if not given:
        return dict(zip(phases, usual_weights(phases).tolist(), strict=True))
    parts = [part.rpartition("=") for part in given]
    named = [phase_named(name, phases) for name, _, _ in parts] if parts[0][1] else phases
    if len(parts) != len(phases) or set(named) != set(phases):
        raise ChronoRegError(
            f"The time weights are {', '.join(given)}.", f"Give one for each of the phases {', '.join(phases)}."
        )
    weights = {name: float(weight) for name, (_, _, weight) in zip(named, parts, strict=True)}
    return {name: weights[name] / sum(weights.values()) for name in phases}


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


def _structures(path: Path, reference: LoadedImage, options: PhaseSettings) -> StudyStructures:
    remedy = None if options.any_series else f"Choose its own phase as the reference. {ANY_SERIES}"
    stored = read_structures(path, reference.record, f"phase {reference.record['phase']}", remedy=remedy)
    followed = [own for own in stored.structures if own.coverage or own.points_mm is not None]
    grid = reference.volume.grid
    return StudyStructures(path, stored, [Track(own, grid, options.margin, options.itv_margin_mm) for own in followed])


class _Study:
    """Writes each phase's folder. `images` gathers the phases' records by their roles, the reference's first."""

    def __init__(
        self, fixed: LoadedImage, method: Method, quality: QualitySettings, drawn: StudyStructures | None, draft: Path
    ) -> None:
        self._fixed, self._method, self._quality, self._drawn, self._draft = fixed, method, quality, drawn, draft
        self._reference, self._warnings = fixed.record["phase"], dict[str, list[str]]()
        self._cycle: Cycle | None = None
        self.images = {f"Phase {self._reference}, the reference": fixed.record}

    def register_cycle(self, phases: Sequence[Phase], shelf: Shelf, progress: Progress) -> None:
        self._cycle, by_name = Cycle(self._method, self._fixed.volume, shelf), {own.name: own for own in phases}
        for number, (name, neighbour) in enumerate(outwards(list(by_name), self._reference)):
            share = portion(progress, number / len(phases), (number + 1) / len(phases))
            with collecting_warnings() as self._warnings[name]:
                self._cycle.register(name, by_name[name].load()[0], neighbour, share)
        progress(1 - 1 / len(phases), "Steadying the phases")
        self._cycle.steady(list(by_name))

    def finish(self, phase: Phase, progress: Progress) -> RegistrationRecord:
        """The checks, the radius and the structures are all of the field that is written."""
        folder, fixed, is_reference = self._draft / phase.name, self._fixed, phase.name == self._reference
        with collecting_warnings() as warnings:
            warnings += self._warnings.get(phase.name, ())
            place, moving = ResultFolder(folder, RegistrationRecord), fixed if is_reference else _loaded(phase)
            if not is_reference:
                self.images[f"Phase {phase.name}"] = moving.record
            pair, solved = LoadedPair(fixed, moving, joins_patients(fixed, moving)), 0 if self._cycle else 0.4
            solution = self._solution(phase.name, pair, portion(progress, 0, solved))
            files, asked = RegistrationFiles(folder, solution), self._method.settings.record() | vars(self._quality)
            assessment = assess(solution, self._quality, portion(progress, solved, 1), files=files)
            record = registration_record(RegistrationRecord, pair, asked, assessment, warnings=warnings)
            record = place.finish(record, files.finish(record, assessment))
        if drawn := self._drawn:
            radius, grid = None if is_reference else assessment.radius, moving.volume.grid
            if not (is_reference or radius) and any(track.has_margin for track in drawn.tracks):
                cause = f"Phase {phase.name} has no uncertainty radius. {assessment.uncertainty['basis']}"
                raise ChronoRegError(cause, "Leave out --margin.")
            moved = [track.follow(solution.result.field, radius, grid) for track in drawn.tracks]
            paths = folder / names.STRUCTURES_FILE, folder / names.STRUCTURES_DICOM_FILE
            with collecting_warnings() as lost:
                drawn.write_on(moving.record, moved, paths, f"phase {phase.name}", record.verdict)
            record = replace(record, warnings=[*record.warnings, *lost])
        return record

    def _solution(self, name: str, pair: LoadedPair, progress: Progress) -> Solution:
        """The reference gets a field of zeros, so that every phase has a folder."""
        method, grid, both_ways = self._method, self._fixed.volume.grid, self._quality.consistency
        if name == self._reference:
            still = DisplacementField(np.zeros((*grid.shape, 3), np.float32), grid)
            return Solution(method, pair.images, method.result(still, "none", 0.0))
        if self._cycle:
            return self._cycle.solution(name, pair.images, both_ways=both_ways)
        return method.solve(pair.images, progress, both_ways=both_ways)


def _ventilation(
    draft: Path, reference: Volume, extremes: dict[str, str], options: PhaseSettings, verdict: Verdict | None
) -> Volume:
    lungs = lungs_of(reference)
    assert lungs
    exhale, inhale = (read_field(draft / extremes[role] / FIELD_FILE) for role in ("exhale", "inhale"))
    breathing = ventilation(lungs, exhale, inhale, options.ventilation_blur_mm)
    write_volume(breathing, draft / names.VENTILATION_FILE, verdict=verdict)
    return breathing


def _with_fields(
    phases: Sequence[Phase], draft: Path, progress: Progress
) -> Iterator[tuple[str, Volume, DisplacementField]]:
    for number, phase in enumerate(phases):
        progress(number / len(phases), "Carrying the phases to the mid-position")
        yield phase.name, phase.load()[0], read_field(draft / phase.name / FIELD_FILE)

"""Tune the registration of two files, and write the result folder."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from corelib.files import naming
from corelib.io import write_volume
from corelib.io.pairs import LoadedPair, load_pair
from corelib.outputs.registration import announce, registration_record
from corelib.outputs.signing import pair_sign_off
from corelib.outputs.tuning import tuning_summary, write_tuning
from corelib.progress import Progress, portion, silent
from corelib.registration.methods import Solution, method_of
from corelib.registration.pair import ImagePair
from corelib.registration.qa.assessing import assess
from corelib.registration.tuning import Tuning
from corelib.registration.tuning.case import Case
from corelib.registration.tuning.checkpoint import begun_with
from corelib.registration.tuning.search import tune_case
from corelib.registration.tuning.tuning import TuningProblem
from corelib.reports.tuning import lungs_report, tuning_report
from corelib.results.folder import ResultFolder
from corelib.results.names import LUNG_FILE
from corelib.results.passed_verdicts import worst_verdict
from corelib.results.records import LungsRecord, TuningRecord
from corelib.results.warning_log import collecting_warnings
from corelib.settings.inputs import PairInputs
from corelib.settings.quality import QualitySettings
from corelib.settings.registration import RegistrationSettings
from corelib.settings.tuning import LUNGS, TuningSettings

_log = logging.getLogger(__name__)


def tune_files(
    inputs: PairInputs,
    settings: RegistrationSettings,
    tuning: TuningSettings,
    out: Path,
    *,
    quality: QualitySettings = QualitySettings(),
    separate_lungs: bool = False,
    lung: str | None = None,
    overwrite: bool = False,
    progress: Progress = silent,
) -> TuningRecord | LungsRecord:
    """Until it is finished, `out` holds checkpoints to resume from. Each of separate lungs gets a folder of its own."""
    lungs: Sequence[str | None] = LUNGS if separate_lungs else [lung]
    folder = ResultFolder(out, LungsRecord if separate_lungs else TuningRecord, overwrite=overwrite)
    paths = [out / (f"checkpoint-{lung}.jsonl" if lung else "checkpoint.jsonl") for lung in lungs]
    settings = settings if overwrite else settings.as_begun(begun_with(paths))
    asked = settings.record() | vars(tuning) | vars(quality) | {"vary": tuning.space_record(settings.parameters)}
    with folder.claimed([*inputs.paths, *settings.paths]):
        with collecting_warnings() as common:
            progress(0, "Reading")
            with method_of(settings).getting_ready():
                pair = load_pair(inputs, settings)
            problem = TuningProblem(settings, tuning, replace(pair.images, fixed_mask=pair.fixed.stored_mask))
            checkpoints = [problem.checkpoint(*one, overwrite=overwrite) for one in zip(paths, lungs, strict=True)]
            cases = problem.cases(lungs, portion(progress, 0.01, 0.03))
        finished, share = [], 0.92 / len(lungs)
        for number, (lung, case, checkpoint) in enumerate(zip(lungs, cases, checkpoints, strict=True)):
            if lung:
                _log.info("The %s lung:", lung)
            with collecting_warnings() as warnings:
                searching = portion(progress, 0.03 + number * share, 0.03 + (number + 1) * share)
                result, untuned = tune_case(case, tuning, checkpoint, searching)
                if not separate_lungs:
                    announce(result.field)
                assessment = assess(_solution(pair, case, lung, result, quality), quality, portion(searching, 1, 1))
            more = {"lung": lung, "tuning": tuning_summary(result), "warnings": common + warnings}
            record = registration_record(TuningRecord, pair, asked, assessment, **more)
            finished.append((record, result, untuned, assessment))
        with folder.drafting() as draft:
            progress(0.95, "Writing the result")
            for case, (record, result, untuned, assessment) in zip(cases, finished, strict=True):
                within = str(record.lung) if separate_lungs else ""
                warped = write_tuning(draft / within, result, assessment)
                if separate_lungs and case.region:
                    write_volume(case.region, draft / within / LUNG_FILE)
                report = tuning_report(record, result, untuned, assessment, warped, pair_sign_off(record))
                record = folder.finish(record, report, within)
            records = [record for record, *_ in finished]
            overview = _overview(records, asked, common) if separate_lungs else None
            overview = overview and folder.finish(overview, lungs_report(overview, records, pair_sign_off(overview)))
            progress(1, "Finished")
        for path in paths:
            with naming(path, "written"):
                path.unlink(missing_ok=True)
    return overview or record


def _solution(pair: LoadedPair, case: Case, lung: str | None, result: Tuning, quality: QualitySettings) -> Solution:
    """One lung's field says nothing of structures."""
    structures = pair.images.structures if case.fixed.grid == pair.fixed.volume.grid else ()
    mask = case.region if lung else pair.fixed.mask
    images = ImagePair(case.fixed, case.moving, mask, pair.moving.mask, case.landmarks, structures, pair.start)
    method = method_of(replace(case.method.settings, params=result.params))
    reverse = method.reverse(images) if quality.consistency else None
    held_out_mm = result.error.held_out_mm if result.error else None
    return Solution(method, images, result, reverse, result.objective == "landmarks", held_out_mm)


def _overview(records: list[TuningRecord], asked: dict[str, Any], common: list[str]) -> LungsRecord:
    by_lung, first = {str(record.lung): record for record in records}, records[0]
    of_lungs = [f"{lung.title()} lung: {text}" for lung in by_lung for text in by_lung[lung].warnings[len(common) :]]
    return LungsRecord(
        verdict=worst_verdict({f"{lung.title()} lung": record.verdict for lung, record in by_lung.items()}),
        inputs=first.inputs,
        settings=first.settings | asked,
        different_patients=first.different_patients,
        device=first.device,
        seconds={"tune": sum(record.seconds["tune"] for record in records)},
        lungs={lung: record.tuning for lung, record in by_lung.items()},
        warnings=common + of_lungs,
    )

"""Register two files and write the result folder."""

from pathlib import Path

from corelib.io.pairs import load_pair
from corelib.outputs.registration import RegistrationFiles, announce, registration_record
from corelib.progress import Progress, portion, silent
from corelib.registration.methods import method_of
from corelib.registration.qa.assessing import assess
from corelib.results.folder import ResultFolder
from corelib.results.records import RegistrationRecord
from corelib.results.warning_log import collecting_warnings
from corelib.settings.inputs import PairInputs
from corelib.settings.quality import QualitySettings
from corelib.settings.registration import RegistrationSettings


def register_files(
    inputs: PairInputs,
    settings: RegistrationSettings,
    out: Path,
    *,
    quality: QualitySettings = QualitySettings(),
    overwrite: bool = False,
    progress: Progress = silent,
) -> RegistrationRecord:
    folder = ResultFolder(out, RegistrationRecord, overwrite=overwrite)
    with folder.claimed([*inputs.paths, *settings.paths]), collecting_warnings() as warnings:
        progress(0, "Reading")
        method = method_of(settings)
        with method.getting_ready():
            pair = load_pair(inputs, settings)
        solution = method.solve(pair.images, portion(progress, 0.1, 0.5), both_ways=quality.consistency)
        if settings.transform == "deformable":
            announce(solution.result.field)
        with folder.drafting() as draft:
            files, asked = RegistrationFiles(draft, solution), settings.record() | vars(quality)
            assessment = assess(solution, quality, portion(progress, 0.5, 0.9), files=files)
            record = registration_record(RegistrationRecord, pair, asked, assessment, warnings=warnings)
            record = folder.finish(record, files.finish(record, assessment))
            progress(1, "Finished")
    return record

"""Map a host's structures and dose through a result, as `apply` maps each."""

from dataclasses import replace
from pathlib import Path

from corelib.execution.host_tasks import HostRecord
from corelib.io.stored_registration import registration_record_in
from corelib.jobs.apply import apply_file
from corelib.progress import Progress, portion, silent
from corelib.results import names
from corelib.results.warning_log import collecting_warnings
from corelib.settings.radiotherapy import ApplySettings


def propagate_nodes(
    result: Path,
    out: Path,
    settings: ApplySettings,
    *,
    structures: Path | None = None,
    dose: Path | None = None,
    progress: Progress = silent,
) -> HostRecord:
    steps = [
        (structures, out / names.STRUCTURES_FILE, replace(settings, kind="labels", mapping=ApplySettings.mapping)),
        (dose, out / names.DOSE_FILE, replace(settings, kind="image", margin=False)),
    ]
    with collecting_warnings() as warnings:
        done = [
            apply_file(result, source, target, own, progress=portion(progress, number / 2, (number + 1) / 2))
            .removesuffix(f": {target}")
            .replace("Mapped an image", "Mapped a dose")
            + "."
            for number, (source, target, own) in enumerate(steps)
            if source
        ]
    return HostRecord(
        verdict=registration_record_in(result).verdict,
        inputs={"structures": structures and str(structures), "dose": dose and str(dose)},
        settings=vars(settings),
        device="cpu",
        done=done,
        warnings=[text for text in warnings if not text.startswith("Verdict:")],
    )

"""Map a host's structures and doses through a result that it has restored, as `apply` and `accumulate` do."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from corelib.errors import ChronoRegError
from corelib.execution.host_tasks import HostRecord
from corelib.geometry.volume import lowest_value
from corelib.io import read_field, write_volume
from corelib.io.registered_images import image_of
from corelib.io.stored_registration import registration_record_in
from corelib.jobs.accumulate import accumulate_files
from corelib.jobs.apply import apply_file
from corelib.progress import Progress, portion, silent
from corelib.results import names
from corelib.results.records import DoseRecord
from corelib.results.warning_log import collecting_warnings
from corelib.settings.radiotherapy import ENERGY_MASS, AccumulationSettings, ApplySettings


def propagate_nodes(
    result: Path,
    out: Path,
    settings: ApplySettings,
    *,
    structures: Path | None = None,
    dose: Path | None = None,
    progress: Progress = silent,
) -> HostRecord:
    if dose and settings.mapping == ENERGY_MASS and not settings.inverse:
        _write_warped(result)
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


def accumulate_nodes(study: Path, settings: AccumulationSettings, **arguments: Any) -> DoseRecord:
    for phase in study.glob(f"*/{names.FIELD_FILE}") if settings.mapping == ENERGY_MASS else ():
        _write_warped(phase.parent)
    return accumulate_files(study, settings=settings, **arguments)


def _write_warped(result: Path) -> None:
    """Mapping energy expects it in the folder. A host keeps none for a phase, and may lack the kernels to make it."""
    if not (moving := image_of(registration_record_in(result).inputs["moving"])):
        raise ChronoRegError("A scan is no longer the one that was registered.", "Register it again.")
    warped = read_field(result / names.FIELD_FILE).warp(moving, outside=lowest_value(moving), labels=False)
    write_volume(warped, result / names.WARPED_FILE)

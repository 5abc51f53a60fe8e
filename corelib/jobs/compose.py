"""Chain two results into one."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

from corelib.errors import ChronoRegError
from corelib.geometry import Grid
from corelib.geometry.composing import compose
from corelib.io.dicom.objects import ImageRecord
from corelib.io.pairs import load_pair
from corelib.io.stored_registration import read_registration
from corelib.outputs.registration import RegistrationFiles, registration_record
from corelib.progress import Progress, portion, silent
from corelib.registration.guiding.scoring import joined
from corelib.registration.methods.imported import ImportedField
from corelib.registration.qa.assessing import assess
from corelib.results.folder import ResultFolder
from corelib.results.measures import Guiding
from corelib.results.names import RESULT_FILE
from corelib.results.passed_verdicts import worst_verdict
from corelib.results.records import CompositionRecord
from corelib.results.warning_log import collecting_warnings
from corelib.settings.flow import CROSS_CONTRAST
from corelib.settings.inputs import ImageFiles, PairInputs
from corelib.settings.quality import QualitySettings
from corelib.settings.registration import RegistrationSettings

_KINDS = ("rigid", "affine", "deformable")

_log = logging.getLogger(__name__)


def compose_results(
    first: Path,
    second: Path,
    out: Path,
    *,
    show_patient: bool = False,
    overwrite: bool = False,
    progress: Progress = silent,
) -> CompositionRecord:
    folder, quality = (
        ResultFolder(out, CompositionRecord, overwrite=overwrite),
        QualitySettings(show_patient=show_patient),
    )
    with folder.claimed([first / RESULT_FILE, second / RESULT_FILE]), collecting_warnings() as warnings:
        progress(0, "Reading")
        steps = read_registration(first), read_registration(second)
        _require_one_image(steps[0].source, steps[1].target)
        ends = steps[0].target, steps[1].source
        fixed, moving = (ImageFiles(Path(image["image"]), image.get("series_uid")) for image in ends)
        joins = any(step.joins_patients for step in steps)
        pair = load_pair(PairInputs(fixed, moving, different_patients=joins), RegistrationSettings())
        pair = replace(pair, earlier_guides=_outer_guides(steps[0].record.guides, steps[1].record.guides))
        for image, loaded in zip(ends, (pair.fixed, pair.moving), strict=True):
            if Grid(**image["grid"]) != loaded.volume.grid:
                raise ChronoRegError(
                    f"{image['image']}: It is no longer the image that was registered.", "Put that back."
                )
        traits: dict[str, Any] = {
            "transform": max((step.record.transform or "deformable" for step in steps), key=_KINDS.index),
            "data_term": CROSS_CONTRAST if any(step.record.data_term == CROSS_CONTRAST for step in steps) else None,
        }
        solution = ImportedField(compose(steps[0].field, steps[1].field), "composed", **traits).solve(
            pair.images, silent
        )
        asked = {"first": str(first.absolute()), "second": str(second.absolute()), **vars(quality)}
        with folder.drafting() as draft:
            files = RegistrationFiles(draft, solution)
            assessment = assess(solution, quality, portion(progress, 0.3, 0.9), files=files)
            of_steps = {"First step": steps[0].record.verdict, "Second step": steps[1].record.verdict}
            verdict = worst_verdict({"": assessment.verdict, **of_steps})
            assessment = replace(assessment, verdict=verdict or assessment.verdict)
            record = registration_record(CompositionRecord, pair, asked, assessment, warnings=warnings)
            return folder.finish(record, files.finish(record, assessment))


def _outer_guides(first: Guiding | None, second: Guiding | None) -> Guiding | None:
    """Without the points of the image between them."""
    return joined(first and first | {"moving_mm": []}, second and second | {"fixed_mm": []})


def _require_one_image(moving: ImageRecord, fixed: ImageRecord) -> None:
    """Another series in the same frame of reference, such as a PET beside its CT, lies in the same place."""
    frames = moving.get("frame_uid"), fixed.get("frame_uid")
    if frames[0] != frames[1] if all(frames) else Grid(**moving["grid"]) != Grid(**fixed["grid"]):
        raise ChronoRegError(
            "The first result's moving image is not the second one's fixed image.",
            "Give A with B first, and then B with C.",
        )
    if (moving.get("series_uid") or moving["image"]) != (fixed.get("series_uid") or fixed["image"]):
        _log.warning(
            "The first result's moving image and the second one's fixed image differ. Check that they are aligned."
        )

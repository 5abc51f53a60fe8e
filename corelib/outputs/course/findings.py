"""What a reader must be told of a course: each fraction's row, and the verdict."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from corelib.alignment import rigid_parameters
from corelib.geometry.arrays import Doubles
from corelib.geometry.volume import adopt_volume
from corelib.io.course.planning import Planning
from corelib.outputs.course.admitting import Candidate
from corelib.outputs.course.scoring import CourseScores
from corelib.outputs.course.summing import Added, Summed
from corelib.radiotherapy.couch import high_dose_centre_mm
from corelib.radiotherapy.delivery import dose_on
from corelib.results import names
from corelib.results.passed_verdicts import attributed, worst_verdict
from corelib.results.records import Block, CourseRecord
from corelib.results.verdict import CHECK, GOOD, Verdict

_MOST_DOSE_SHIFT_MM = 10
_STANDS_IN = (
    "It has no dose of its own, so the planned dose stands in. That follows the anatomy, but leaves out how the "
    "anatomy changes the dose."
)


def course_record(
    planning: Planning,
    candidates: Sequence[Candidate],
    total: Summed,
    scores: CourseScores,
    isocentre_mm: Doubles,
    *,
    warnings: Sequence[str],
    **more: Any,
) -> CourseRecord:
    kept, (count, earlier), doubts = (
        [own for own in candidates if not own.problem],
        total.dose.counts.tolist(),
        [*scores.doubts],
    )
    if planning.fractions and count > planning.fractions:
        doubts.append(f"{count} fractions are summed, but only {planning.fractions} were planned.")
    grid, planned_mm = total.dose.grid, None
    if planning.each:
        planned_mm = high_dose_centre_mm(adopt_volume(dose_on(planning.each, grid), grid))
    rows = [_fraction_row(own, total.added.get(own.fraction.name), isocentre_mm, planned_mm) for own in candidates]
    return CourseRecord(
        verdict=_course_verdict(candidates, rows, doubts),
        device=", ".join(sorted({own.result.record.device for own in kept})),
        failed=len(candidates) - len(kept),
        summed_fractions=count,
        earlier_fractions=earlier,
        planned_fractions=planning.fractions,
        isocentre_mm=isocentre_mm.tolist(),
        max_dose=float(scores.doses[names.DOSE_FILE].array.max()),
        max_eqd2=float(scores.doses[names.EQD2_FILE].array.max()),
        fractions=rows,
        structures=scores.structures,
        why_no_bands=total.why_no_bands if scores.structures else None,
        warnings=[*warnings, *attributed({own.title: own.warnings for own in kept})],
        **more,
    )


def _fraction_row(own: Candidate, added: Added | None, isocentre_mm: Doubles, planned_mm: Doubles | None) -> Block:
    """`planned_mm` is the middle of the plan's high dose."""
    fraction, listed, record = own.fraction, own.fraction.listed, own.registered and own.registered.record
    row: Block = {
        "name": fraction.name,
        "course": "earlier" if listed.is_earlier else "current",
        "status": "left out" if own.problem else "summed",
        "problem": own.problem,
        "fractions": fraction.count,
        "dose": "own" if listed.doses else "planned",
        "max_dose": added and added["largest"],
        "dose_shift_mm": None,
    }
    if added and planned_mm is not None and not listed.is_earlier:
        row["dose_shift_mm"] = float(np.linalg.norm(added["centre_mm"] - planned_mm))
    checks = record.row() if record else {}
    row |= {name: checks.get(name) for name in ("verdict", "verdict_reasons", "uncertainty_mm", "failed_checks")}
    couch = own.registered and rigid_parameters(np.array(own.registered.stamp["couch_matrix"]), isocentre_mm)
    for name, values in (
        ("shift_{}_mm", couch and couch.shifts_mm),
        ("rotation_{}_degrees", couch and couch.rotations_degrees),
    ):
        row |= dict(zip(map(name.format, "xyz"), values or [None] * 3, strict=True))
    row["deformation_mm"] = own.registered and own.registered.stamp["deformation_mm"]
    return row | {"folder": own.registered and f"{names.FRACTIONS_FOLDER}/{listed.folder}"}


def _course_verdict(candidates: Sequence[Candidate], rows: Sequence[Block], doubts: Sequence[str]) -> Verdict | None:
    """That of the worst fraction that is summed, and at best `check` where one is missing or doubted."""
    verdicts: dict[str, Verdict | None] = {"": Verdict(grade=CHECK if doubts else GOOD, reasons=[*doubts], notes=[])}
    for own, row in zip(candidates, rows, strict=True):
        if own.problem:
            verdicts[own.title] = Verdict(grade=CHECK, reasons=[f"It is left out. {own.problem}"], notes=[])
            continue
        its = own.result.record.verdict or Verdict(grade=GOOD, reasons=[], notes=[])
        reasons = list(own.doubts)
        if (apart := row["dose_shift_mm"] or 0) > _MOST_DOSE_SHIFT_MM:
            reasons.append(f"Its high dose lies {apart:.0f} mm from the plan's. Check that it is in its scan's frame.")
        verdicts[own.title] = Verdict(
            grade=CHECK if reasons and its["grade"] == GOOD else its["grade"],
            reasons=reasons + its["reasons"],
            notes=[_STANDS_IN] * (row["dose"] == "planned") + its["notes"],
        )
    return worst_verdict(verdicts)

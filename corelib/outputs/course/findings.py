"""What a reader must be told of a course: each fraction's row, what each structure lacks, and the verdict."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from corelib.alignment import rigid_parameters
from corelib.geometry.arrays import Doubles
from corelib.outputs.course.admitting import Candidate
from corelib.outputs.course.summing import Added
from corelib.radiotherapy.course_scores import LEAST_KNOWN
from corelib.results import names
from corelib.results.passed_verdicts import attributed, worst_verdict
from corelib.results.records import Block
from corelib.results.verdict import CHECK, GOOD, Verdict

WHOLE = 0.995
"""From this part on, a structure counts as covered."""
_MOST_DOSE_SHIFT_MM = 10
_STANDS_IN = (
    "It has no dose of its own, so the planned dose stands in. That follows the anatomy, but leaves out how the "
    "anatomy changes the dose."
)


def fraction_row(own: Candidate, added: Added | None, isocentre_mm: Doubles, planned_mm: Doubles | None) -> Block:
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


def coverage_note(
    covered: Mapping[str, Sequence[float]], earlier: Sequence[str], known: float, *, has_plan: bool
) -> str:
    """`covered` has, by fraction, a structure's parts within its scan and within its dose."""
    return " ".join(_coverage_sentences(covered, earlier, known, has_plan=has_plan))


def _coverage_sentences(
    covered: Mapping[str, Sequence[float]], earlier: Sequence[str], known: float, *, has_plan: bool
) -> Iterator[str]:
    def short(part: int) -> dict[str, float]:
        return {name: shares[part] for name, shares in covered.items() if shares[part] < WHOLE}

    def lacking(shares: Mapping[str, float]) -> str:
        which = "any fraction" if len(shares) == len(covered) > 1 else ", ".join(shares)
        return f"{which} ({'up to ' * (len(shares) > 1)}{100 * (1 - min(shares.values())):.1f} % is missing)"

    if by_scan := short(0):
        yield f"It is not covered by the scan of {lacking(by_scan)}, so its motion there is a guess."
    if by_dose := short(1):
        yield f"It is not covered by the dose of {lacking(by_dose)}."
        if any(shares < known - (1 - WHOLE) for name, shares in by_dose.items() if name not in earlier):
            yield f"There, {'the planned dose or else ' * has_plan}the mean of the other fractions stands in."
    if known < WHOLE:
        left = "only its hottest part is scored" if known < LEAST_KNOWN else "its figures are those of the rest"
        yield f"The dose of {100 * (1 - known):.1f} % of it is not known" + (f", so {left}." if known else ".")


def course_verdict(candidates: Sequence[Candidate], rows: Sequence[Block], doubts: Sequence[str]) -> Verdict | None:
    """That of the worst fraction that is summed, and at best `check` where one is missing or doubted."""
    verdicts: dict[str, Verdict | None] = {"": Verdict(grade=CHECK if doubts else GOOD, reasons=[*doubts], notes=[])}
    for own, row in zip(candidates, rows, strict=True):
        if own.problem:
            verdicts[own.title] = Verdict(grade=CHECK, reasons=[f"It is left out. {own.problem}"], notes=[])
            continue
        its = (own.registered and own.registered.record.verdict) or Verdict(grade=GOOD, reasons=[], notes=[])
        reasons = list(own.doubts)
        if (apart := row["dose_shift_mm"] or 0) > _MOST_DOSE_SHIFT_MM:
            reasons.append(f"Its high dose lies {apart:.0f} mm from the plan's. Check that it is in its scan's frame.")
        verdicts[own.title] = Verdict(
            grade=CHECK if reasons and its["grade"] == GOOD else its["grade"],
            reasons=reasons + its["reasons"],
            notes=[_STANDS_IN] * (row["dose"] == "planned") + its["notes"],
        )
    return worst_verdict(verdicts)


def fraction_warnings(candidates: Sequence[Candidate]) -> list[str]:
    return attributed({own.title: own.warnings for own in candidates if not own.problem})

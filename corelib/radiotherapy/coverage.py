"""Saying what part of a structure the fractions' scans and doses do not cover, and what was done there."""

from collections.abc import Iterator, Mapping, Sequence

from corelib.radiotherapy.course_scores import LEAST_KNOWN

WHOLE = 0.995
"""From this part on, a structure counts as covered."""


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
        which = "every fraction" if len(shares) == len(covered) > 1 else ", ".join(shares)
        return f"{which} ({'up to ' * (len(shares) > 1)}{100 * (1 - min(shares.values())):.1f} % is not covered)"

    if by_scan := short(0):
        yield f"It reaches beyond the scan of {lacking(by_scan)}, so its motion there is a guess."
    if by_dose := short(1):
        yield f"It reaches beyond the dose of {lacking(by_dose)}."
        if any(shares < known - (1 - WHOLE) for name, shares in by_dose.items() if name not in earlier):
            yield f"There, {'the planned dose or else ' * has_plan}the mean of the other fractions stands in."
    if known < WHOLE:
        left = "only its hottest part is scored" if known < LEAST_KNOWN else "its figures are those of the rest"
        yield f"The dose of {100 * (1 - known):.1f} % of it is not known" + (f", so {left}." if known else ".")

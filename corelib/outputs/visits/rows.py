"""The rows of one patient's visits and structures."""

import math
from collections.abc import Sequence
from dataclasses import replace

from corelib.geometry.structures import Structure
from corelib.io.visits.times import Times
from corelib.outputs.visits.findings import rounded, slab_to_area
from corelib.results.records import Block
from corelib.results.records.tracks import SIZE_COLUMNS
from corelib.results.verdict import Verdict
from corelib.settings.visits import DAYS_IN
from corelib.tracking.changes import KINDS, Measured, Tracked

_ENDS = "", "_low", "_high"
# Two scans of one day measure noise, not a rate.
_FEWEST_DAYS = 1


def visit_rows(
    tracked: Tracked, verdicts: Sequence[Verdict], findings: Sequence[Block], times: Times | None, unit: str
) -> list[Block]:
    """The first visit has no change, and so a row of zeros."""
    rows = []
    for visit, (change, verdict) in enumerate(zip([None, *tracked.changes], verdicts, strict=True), 1):
        row = _when(times, visit) | {"verdict": verdict["grade"], "verdict_reasons": " ".join(verdict["reasons"])}
        row["overall"] = rounded(change.overall) if change else 0.0
        for kind in KINDS:
            sizes = [own[SIZE_COLUMNS[unit]] for own in findings if (own["visit"], own["kind"]) == (visit, kind)]
            row |= {f"{kind}_findings": len(sizes), f"{kind}_{unit}": rounded(sum(sizes))}
        rows.append(row)
    return rows


def structure_rows(tracked: Tracked, structures: Sequence[Structure], times: Times | None, unit: str) -> list[Block]:
    """Each structure's visits follow each other."""
    by_visit: list[Sequence[Measured | None]] = [tracked.structures, *(own.structures for own in tracked.changes)]
    scale = slab_to_area(tracked.first.grid)
    by_visit = [[own and replace(own, size=scale * own.size) for own in measured] for measured in by_visit]
    return [
        {"structure": structure.name, **(when := _when(times, visit))}
        | _figures(measured[number], scale * tracked.structures[number].size, when["days"], SIZE_COLUMNS[unit])
        for number, structure in enumerate(structures)
        for visit, measured in enumerate(by_visit, 1)
    ]


def _when(times: Times | None, visit: int) -> Block:
    return {"visit": visit, "time": times and times.shown(visit - 1), "days": times and times.days(visit - 1)}


def _figures(measured: Measured | None, first_size: float, days: float | None, size_column: str) -> Block:
    found: dict[str, Sequence[float | None]] = {}
    if measured:
        ratios = measured.ratio, measured.ratio_low, measured.ratio_high
        found = {size_column: (measured.size, *(first_size * end for end in ratios[1:])), "ratio": ratios}
        if days and abs(days) >= _FEWEST_DAYS:
            yearly = [100 * (ratio - 1) * DAYS_IN["years"] / days for ratio in ratios]
            found |= {"percent_per_year": (yearly[0], *sorted(yearly[1:])), "doubling_days": _doubling(ratios, days)}
    return {
        name + end: rounded(value, 7)
        for name in (size_column, "ratio", "percent_per_year", "doubling_days")
        for end, value in zip(_ENDS, found.get(name, [None] * 3), strict=True)
    }


def _doubling(ratios: Sequence[float], days: float) -> Sequence[float | None]:
    """Negative for halving. An interval that holds no change reaches to infinity, and has no ends."""
    middle, *ends = (days / math.log2(ratio) if 0 < ratio != 1 else None for ratio in ratios)
    known = sorted(filter(None, ends))
    return (middle, *known) if middle and len(known) == 2 and known[0] * known[1] > 0 else (middle, None, None)

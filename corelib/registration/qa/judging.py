"""From all that was measured to one verdict."""

from corelib.geometry import DisplacementField, Volume
from corelib.registration.methods import Solution
from corelib.registration.qa.measuring import Measurements
from corelib.results.measures import Quality
from corelib.results.verdict import CHECK, GOOD, Verdict


def judged(
    solution: Solution,
    measured: Measurements,
    quality: Quality,
    reverse: DisplacementField | None,
    radius: Volume | None,
) -> Verdict:
    reasons = [f"The check {name} failed." for name, own in quality["checks"].items() if own["status"] == "failed"]
    return Verdict(grade=CHECK if reasons else GOOD, reasons=reasons, notes=[])

"""Whether two visits can be compared at all."""

import logging

from corelib.geometry.regridding import long_axes
from corelib.registration.methods import Solution
from corelib.registration.qa.assessing import assess
from corelib.registration.qa.judging import ANOTHER_PERSON
from corelib.results.verdict import CHECK, FAILED, GRADES, Verdict
from corelib.settings.flow import CROSS_CONTRAST
from corelib.settings.quality import QualitySettings
from corelib.tracking.comparing import Settled
from corelib.tracking.stacks import blurred

OTHER_CONTRAST = (
    "The visits seem to differ in contrast, as two sequences or modalities do, or to show different people. The "
    "findings then show that, and not a change in the patient."
)
OTHER_PERSON = (
    "The visits may be of different people: they share their shapes, but not their fine detail. Check that both "
    "images are this patient's, and of one contrast. Heavy noise or a great change can look the same."
)
# Of the grid's longest side.
_DETAIL = 0.012
# One person's real visits stay under 0.7, and two people's reach about 1.
_MOST_UNSHARED = 0.75

_log = logging.getLogger(__name__)


def verdict_on(solution: Solution, settled: Settled, number: int) -> Verdict:
    """The registration's own, and worse if the visits are unlike. Each reason is logged as a warning."""
    verdict = assess(solution, QualitySettings(uncertainty=False)).verdict
    grade, reasons = verdict["grade"], verdict["reasons"]
    is_cross_contrast, is_unlike = solution.result.data_term == CROSS_CONTRAST, _unshared(settled) > _MOST_UNSHARED
    is_suspected = is_cross_contrast or ANOTHER_PERSON in verdict["notes"]
    if is_suspected or is_unlike:
        grade = max(grade, FAILED if is_suspected and is_unlike else CHECK, key=GRADES.index)
        reasons = [OTHER_CONTRAST if is_cross_contrast else OTHER_PERSON, *reasons]
    for reason in reasons:
        _log.warning("Visit %d: %s", number, reason)
    notes = [note for note in verdict["notes"] if note != ANOTHER_PERSON and grade != FAILED]
    return Verdict(grade=grade, reasons=reasons, notes=notes)


def _unshared(settled: Settled) -> float:
    """The fine detail of the visits' difference, over that of their mean."""
    compared, grid = settled.compared, settled.alignment.halfway.grid
    inside = settled.alignment.body & compared.seen & ~settled.alignment.spared
    if not inside.any():
        return float("inf")
    sigma_mm = _DETAIL * grid.extent_mm[long_axes(grid)].max()
    stacks = blurred(compared.difference, grid, sigma_mm / 3), compared.mean
    unshared, shared = (float((own - blurred(own, grid, sigma_mm))[inside].std()) for own in stacks)
    return unshared / max(shared, 1e-9)

"""Whether two visits can be compared at all."""

import logging

from corelib.registration.methods import Solution
from corelib.registration.qa.assessing import assess
from corelib.registration.qa.judging import ANOTHER_PERSON
from corelib.results.verdict import FAILED, Verdict
from corelib.settings.flow import CROSS_CONTRAST
from corelib.settings.quality import QualitySettings

OTHER_CONTRAST = (
    "The visits differ in contrast, as those of two sequences or modalities do. Their difference and the findings "
    "then show that, and not a change in the patient."
)
OTHER_PERSON = (
    "The visits may be of different people: they share their shapes, but not their fine detail. Check that both "
    "images are this patient's. Heavy noise or a great change can look the same."
)

_log = logging.getLogger(__name__)


def verdict_on(solution: Solution, number: int) -> Verdict:
    """`number` is the later visit's, counted from 1. Each reason is logged as a warning."""
    verdict, doubts = assess(solution, QualitySettings(uncertainty=False)).verdict, []
    if solution.result.data_term == CROSS_CONTRAST:
        doubts.append(OTHER_CONTRAST)
    if ANOTHER_PERSON in verdict["notes"]:
        doubts.append(OTHER_PERSON)
    reasons = doubts + verdict["reasons"]
    for reason in reasons:
        _log.warning("Visit %d: %s", number, reason)
    notes = [note for note in verdict["notes"] if note != ANOTHER_PERSON]
    return Verdict(grade=FAILED if doubts else verdict["grade"], reasons=reasons, notes=notes)

"""The verdicts on right results, and on results that were made to fail: python -m Testing.benchmarks.verdicts.

The thresholds were chosen on `chosen` and `chosen-2`. Each result is judged twice: as by default, and as with
--no-consistency and --no-uncertainty. No landmark or structure is given to the verdict.
"""

import argparse
import logging
from dataclasses import dataclass, replace

from corelib.registration.qa.assessing import assess
from corelib.results.verdict import FAILED, GRADES
from corelib.settings.quality import QualitySettings
from Testing.benchmarks.tables import print_header, print_row
from Testing.benchmarks.verdict_cases import SETS, cases
from Testing.benchmarks.verdict_changes import FAULTS

# Mean errors. The flow may recover from a fault in its start or its settings, and may fail with no fault at all.
_RECOVERED_MM, _WRONG_MM, _FAR_MM = 2.5, 5.0, 10.0
_RECOVERABLE = ("start", "vertebra", "flow from", "dragged", "supple", "one contrast")


@dataclass(frozen=True)
class Outcome:
    """`error_mm` is None where a real pair has no truth. `grades` are with all evidence, and with the least."""

    is_wrong: bool
    error_mm: float | None
    grades: tuple[str, str]


def is_wrong(change, error_mm):
    if change in FAULTS:
        return error_mm > _RECOVERED_MM or not any(word in change for word in _RECOVERABLE)
    return error_mm is not None and error_mm > _WRONG_MM


def outcome_of(title, change, case):
    solution = case.solved()
    errors = case.errors_mm(solution.result.field)
    error_mm = None if errors is None else float(errors.mean())
    full = assess(solution, QualitySettings()).verdict
    bare = assess(replace(solution, reverse=None), QualitySettings(consistency=False, uncertainty=False)).verdict
    outcome = Outcome(is_wrong(change, error_mm), error_mm, (full["grade"], bare["grade"]))
    truth, words = "wrong" if outcome.is_wrong else "right", [*full["reasons"], *full["notes"], ""][0]
    print_row((title, change, truth, "" if error_mm is None else f"{error_mm:.1f}", *outcome.grades, words))
    return outcome


def summary(outcomes):
    groups = {
        "Right": [one for one in outcomes if not one.is_wrong],
        "Wrong": [one for one in outcomes if one.is_wrong],
        f"Wrong by over {_FAR_MM:g} mm": [one for one in outcomes if one.is_wrong and one.error_mm > _FAR_MM],
    }
    print_header(("Results", "Number", *GRADES, f"With the least evidence: {GRADES[0]}", GRADES[1], FAILED))
    for name, group in groups.items():
        counts = (sum(one.grades[way] == grade for one in group) for way in (0, 1) for grade in GRADES)
        print_row((name, len(group), *counts))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--set", choices=SETS, default="reported")
    parser.add_argument("--only", default="", metavar="TEXT", help="the cases whose pair or change has this text")
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    print_header(("Pair", "Change", "Truth", "Mean error (mm)", "Verdict", "With the least evidence", "First words"))
    wanted = (case for case in cases(options.set) if options.only in f"{case[0]} {case[1]}")
    outcomes = [outcome_of(title, change, make()) for title, change, make in wanted]
    print()
    summary(outcomes)


if __name__ == "__main__":
    main()

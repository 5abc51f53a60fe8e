"""What else is known of a visit, such as age and sex, as terms of its score (after LILAC, Kim et al., 2025).

Only differences within a subject count, so a covariate that stays the same enters as a product with those that change.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from corelib.errors import ChronoRegError
from corelib.geometry.arrays import Doubles
from corelib.preprocessing.cohort import CohortRow
from corelib.quality.ordering import ordered_pairs
from corelib.training.rows import refuse

_MOST_LEVELS = 12
# Of a number's range in the training.
_BEYOND = 0.25

Values = Mapping[str, Any]


@dataclass(frozen=True)
class Covariate:
    """Words have `levels`; a number runs from `low` to `high`. It `changes` between some subject's visits."""

    name: str
    changes: bool
    levels: Sequence[str] = ()
    low: float = 0.0
    high: float = 1.0

    @property
    def example(self) -> str:
        return ",".join((self.levels or [f"{self.low:g}", f"{self.high:g}"])[: 1 + self.changes])

    def coded(self, value: Any) -> list[float]:
        """From -1/2 to 1/2."""
        if self.levels:
            if _word(value) not in self.levels:
                raise ChronoRegError(f"{self.name} must be one of {', '.join(self.levels)}, not {value!r}.")
            return [(_word(value) == level) - 0.5 for level in self.levels]
        try:
            number = float(value)
        except (TypeError, ValueError):
            number = math.nan
        if not math.isfinite(number):
            raise ChronoRegError(f"{self.name} must be a number, not {value!r}.")
        return [(number - self.low) / (self.high - self.low) - 0.5]


def covariates_in(rows: Sequence[CohortRow], *, supervised: bool) -> list[Covariate]:
    names = sorted({name for row in rows for name in row.covariates or ()})
    lacking = [(number, name) for number, row in enumerate(rows) for name in names if _lacks(row, name)]
    refuse(rows, [(number, f"It has no {name}.") for number, name in lacking])
    found = [_described(rows, name, supervised) for name in names]
    if found and not any(covariate.changes for covariate in found):
        raise ChronoRegError(
            f"No covariate changes between a subject's visits, so {' and '.join(names)} would cancel.",
            "Add one that changes, such as age.",
        )
    return found


def terms_of(covariates: Sequence[Covariate], visits: Sequence[Values]) -> Doubles:
    """A row for each visit."""

    def terms(values: Values) -> Doubles:
        changing, constant = (
            [code for one in covariates if one.changes == changes for code in one.coded(values[one.name])]
            for changes in (True, False)
        )
        return np.outer([1, *constant], changing).ravel()

    return np.array([terms(values) for values in visits])


def for_each_visit(covariates: Sequence[Covariate], given: Values, count: int) -> list[Values]:
    """`given` has, for each name, one value for all the visits or one for each."""
    by_word, names = {_word(name): values for name, values in given.items()}, [one.name for one in covariates]
    if set(by_word) != set(map(_word, names)):
        if not names:
            raise ChronoRegError("This model was trained without covariates.", "Leave them out.")
        example = "; ".join(f"{one.name}={one.example}" for one in covariates)
        raise ChronoRegError(f"This model needs the covariates {', '.join(names)}.", f'Give them, as in "{example}".')
    columns = {name: np.ravel(np.array(by_word[_word(name)], object)).tolist() for name in names}
    for one in covariates:
        if len(values := columns[one.name]) not in (1, count):
            raise ChronoRegError(f"There are {count} images, but {len(values)} values of {one.name}.")
        if not one.changes and len({tuple(one.coded(value)) for value in values}) > 1:
            raise ChronoRegError(f"To this model, {one.name} is the same at each of a subject's visits.")
    return [{name: values[number % len(values)] for name, values in columns.items()} for number in range(count)]


def unusual_values(covariates: Sequence[Covariate], visits: Sequence[Values]) -> Iterator[str]:
    for one in covariates:
        if max(abs(one.coded(values[one.name])[0]) for values in visits) > 0.5 + _BEYOND:
            yield f"{one.name} lies far outside the {one.low:g} to {one.high:g} of the training. Check its units."


def _lacks(row: CohortRow, name: str) -> bool:
    value = (row.covariates or {}).get(name)
    return value is None or (isinstance(value, Real) and not math.isfinite(value))


def _described(rows: Sequence[CohortRow], name: str, supervised: bool) -> Covariate:
    values = [(row.covariates or {})[name] for row in rows]
    is_number = all(isinstance(value, Real) for value in values)
    levels, ranks = np.unique(values if is_number else list(map(_word, values)), return_inverse=True)
    if len(levels) < 2:
        raise ChronoRegError(f"The covariate {name} is the same in every row.", "Leave it out.")
    if not is_number and len(levels) > _MOST_LEVELS:
        raise ChronoRegError(
            f"The covariate {name} must be all numbers or at most {_MOST_LEVELS} words, but has {len(levels)} values, "
            f"such as {str(levels[-1])!r}."
        )
    times = np.array([0 if supervised else row.time for row in rows], float)
    later, earlier = ordered_pairs([str(row.subject) for row in rows], times, with_ties=supervised)
    steps = np.sign(ranks[later] - ranks[earlier])
    if not supervised and abs(steps.sum()) >= 0.95 * abs(steps).sum() > len(steps) / 2:
        raise ChronoRegError(
            f"The covariate {name} gives the order of the visits away, so nothing would be learned from the images.",
            "Leave it out, or name a target.",
        )
    if is_number:
        return Covariate(name, bool(steps.any()), low=float(levels[0]), high=float(levels[-1]))
    return Covariate(name, bool(steps.any()), levels.tolist())


def _word(value: Any) -> str:
    return str(value).strip().casefold()

"""The values that a search may give to one parameter."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import KW_ONLY, dataclass
from numbers import Real
from typing import Any

from corelib.errors import ChronoRegError
from corelib.settings.checking import check


@dataclass(frozen=True)
class Range:
    """Numbers from `low` to `high`. With `step`, only `low`, `low + step`, ...; whole if `low` and `step` are.

    With `log`, equal ratios are equally likely, and `step` is the ratio of neighbouring values.

    >>> Range(20, 100, step=40).values, Range(0.5, 4, step=2, log=True).values
    ((20, 60, 100), (0.5, 1.0, 2.0, 4.0))
    """

    low: float
    high: float
    _: KW_ONLY
    step: float | None = None
    log: bool = False

    def __post_init__(self) -> None:
        check("log", self.log, bool)
        numbers = (self.low, self.high, 2 if self.step is None else self.step)
        if not all(isinstance(number, Real) and math.isfinite(number) for number in numbers):
            raise ChronoRegError(f"A range needs finite numbers, not {self}.")
        if not self.low < self.high or (self.log and self.low <= 0):
            raise ChronoRegError(f"A range needs {'0 < ' if self.log else ''}low < high, not {self}.")
        if self.step is not None and (self.step <= self.log or self.count == 1):
            raise ChronoRegError(f"The step of {self} must be over {int(self.log)}, and fit into the range.")

    @property
    def count(self) -> int | None:
        """How many values there are, or None for a continuum."""
        if self.step is None:
            return None
        return math.floor((self._scaled(self.high) - self._scaled(self.low)) / self._scaled(self.step) + 1e-6) + 1

    @property
    def values(self) -> tuple[float, ...]:
        if self.count is None:
            raise ChronoRegError(f"A grid needs a step in each range. {self} has none.")
        return tuple(self.at((index + 0.5) / self.count) for index in range(self.count))

    def at(self, position: float) -> float:
        """The value at a position from 0 to 1. Each step has an equal share of positions."""
        low, high = self._scaled(self.low), self._scaled(self.high)
        if self.step is None or self.count is None:
            value = low + position * (high - low)
            return float(min(max(math.exp(value) if self.log else value, self.low), self.high))
        index = min(int(position * self.count), self.count - 1)
        value = self.low * self.step**index if self.log else self.low + self.step * index
        return value if isinstance(value, int) else float(f"{value:.12g}")

    def position(self, value: float) -> float:
        """The inverse of `at`. Values beyond the range get its nearer end."""
        offset = self._scaled(max(value, self.low)) - self._scaled(self.low)
        if self.step is None or self.count is None:
            return min(offset / (self._scaled(self.high) - self._scaled(self.low)), 1)
        return min((offset / self._scaled(self.step) + 0.5) / self.count, 1)

    def _scaled(self, value: float) -> float:
        return math.log(value) if self.log else value


@dataclass(frozen=True, init=False)
class Choice:
    """One of some values. Annealing takes values that are listed together for similar.

    >>> Choice(["linear", "cubic"]).at(0.9)
    'cubic'
    """

    values: tuple[Any, ...]

    def __init__(self, values: Iterable[Any]) -> None:
        vars(self)["values"] = tuple(values) if isinstance(values, Iterable) and not isinstance(values, str) else ()
        if not self.values:
            raise ChronoRegError(f"A choice needs a list of values, not {values!r}.")

    @property
    def count(self) -> int:
        return len(self.values)

    def at(self, position: float) -> Any:
        return self.values[min(int(position * self.count), self.count - 1)]

    def position(self, value: Any) -> float:
        """The inverse of `at`. An unlisted number gets the nearest listed one's, and anything else the middle."""
        if value in self.values:
            return (self.values.index(value) + 0.5) / self.count
        if all(isinstance(number, Real) for number in (value, *self.values)):
            return self.position(min(self.values, key=lambda listed: abs(listed - value)))
        return 0.5


Space = Mapping[str, Range | Choice]


def check_space(space: Space) -> None:
    if not isinstance(space, Mapping) or not space:
        raise ChronoRegError('The space must name at least one parameter, as in {"smoothness": Range(0.1, 2)}.')
    for name, values in space.items():
        if not isinstance(values, Range | Choice):
            raise ChronoRegError(f"The values of {name!r} must be a Range or a Choice, not {values!r}.")

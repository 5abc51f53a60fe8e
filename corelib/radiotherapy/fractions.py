"""Adding up fractions so that their EQD2 follows for any alpha/beta, and so that a missing dose is never 0."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float32]


@dataclass(frozen=True)
class TotalDose:
    """The sum of the fractions' doses, and of their squares. Both are NaN where the dose is not known."""

    physical: Floats
    squares: Floats

    @classmethod
    def of(cls, each: Floats, fractions: int) -> "TotalDose":
        return cls(fractions * each, fractions * each**2)

    def __add__(self, other: "TotalDose") -> "TotalDose":
        return TotalDose(self.physical + other.physical, self.squares + other.squares)

    def eqd2(self, alpha_beta: ArrayLike) -> Floats:
        """The sum of d (d + alpha/beta) / (2 + alpha/beta) over the fractions."""
        ratio = np.asarray(alpha_beta, np.float32)
        return np.asarray((self.squares + ratio * self.physical) / (2 + ratio))


class FractionSums:
    """At each of some points, over the fractions whose dose is known there: their doses, squares and number."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self.values = np.zeros((3, *shape), np.float32)

    @property
    def covering(self) -> Floats:
        return self.values[2]

    def add(self, each: Floats, fractions: int) -> None:
        """`each` is one fraction's dose, and NaN where that is not known."""
        is_known = np.isfinite(each)
        each = np.where(is_known, each, np.float32(0))
        self.values[0] += fractions * each
        self.values[1] += fractions * each**2
        self.values[2] += np.float32(fractions) * is_known

    def total(self, fractions: int, planned: Floats | None = None) -> TotalDose:
        """Where a fraction's dose is not known, one `planned` fraction stands in, or else the mean of the others."""
        physical, squares, covering = self.values
        missing, each = fractions - covering, self.values[:2] / np.where(covering > 0, covering, np.float32(np.nan))
        if planned is not None:
            np.copyto(each, [planned, planned**2], where=np.isfinite(planned))
        each[:, missing == 0] = 0
        return TotalDose(physical + missing * each[0], squares + missing * each[1])

"""Weights for differences within subjects: by logistic regression for an order, and least squares for a target."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import optimize, special

from corelib.geometry.arrays import Doubles
from corelib.quality.ordering import Numbers, right_share

_PENALTIES = (100.0, 10.0, 3.0, 1.0, 0.3, 0.1)
_PARTS = 10


@dataclass(frozen=True)
class Pairs:
    """Rows with the larger truth and with the smaller. `change` is the target's; an order has none.

    `offset` is the part of each pair's score that is already settled. Pairs of one of `units` are held out together.
    """

    later: Numbers
    earlier: Numbers
    units: Numbers
    change: Doubles | None
    offset: Doubles

    def __len__(self) -> int:
        return len(self.later)

    def only(self, kept: np.ndarray) -> "Pairs":
        change = None if self.change is None else self.change[kept]
        return Pairs(self.later[kept], self.earlier[kept], self.units[kept], change, self.offset[kept])

    def given(self, values: Doubles) -> "Pairs":
        return replace(self, offset=self.offset + self.differences(values))

    def differences(self, values: Doubles) -> Doubles:
        return values[self.later] - values[self.earlier]

    def in_order(self, scores: Doubles) -> float:
        known = slice(None) if self.change is None else self.change > 0
        right = right_share(scores + self.offset)[known]
        return float(right.mean()) if len(right) else 0.5

    def loss(self, scores: Doubles) -> float:
        """Cross-entropy, or the squared error over that of predicting no change."""
        return self._loss_and_slopes(scores)[0] / len(self)

    def fitted(self, terms: Doubles, penalty: float, prior: Doubles | None = None) -> Doubles:
        """Weights for `terms`, which has a row for each pair. They are drawn to 0, or to `prior` and kept positive."""
        # A term that hardly varies must not be blown up.
        sizes = np.sqrt(np.mean(terms**2, 0))
        sizes = np.maximum(sizes, 0.01 * sizes.max() or 1) / self._unit if prior is None else np.ones(len(prior))
        terms, start = terms / sizes, np.zeros(len(sizes)) if prior is None else prior

        def cost(weights: Doubles) -> tuple[float, Doubles]:
            (loss, slopes), away = self._loss_and_slopes(terms @ weights), weights - start
            return loss + penalty * float(away @ away) / 2, slopes @ terms + penalty * away

        bounds = None if prior is None else [(0, None)] * len(prior)
        return optimize.minimize(cost, start, jac=True, method="L-BFGS-B", bounds=bounds).x / sizes

    def cross_validated(self, values: Doubles) -> tuple[Doubles, Doubles]:
        """Weights for the rows' `values`, and each pair's score from weights that were fitted without its unit."""
        terms, parts = self.differences(values), np.unique(self.units, return_inverse=True)[1] % _PARTS

        def held_out(penalty: float) -> Doubles:
            scores = np.zeros(len(self))
            for part in np.unique(parts) if parts.any() else ():
                out = parts == part
                scores[out] = terms[out] @ self.only(~out).fitted(terms[~out], penalty)
            return scores

        tried = {penalty: held_out(penalty) for penalty in _PENALTIES}
        best = min(tried, key=lambda penalty: self.loss(tried[penalty]))
        return self.fitted(terms, best), tried[best]

    @property
    def _unit(self) -> float:
        return 1.0 if self.change is None else float(np.sqrt(np.mean(self.change**2))) or 1.0

    def _loss_and_slopes(self, scores: Doubles) -> tuple[float, Doubles]:
        if self.change is None:
            return float(np.logaddexp(0, -scores - self.offset).sum()), -special.expit(-scores - self.offset)
        errors = (scores + self.offset - self.change) / self._unit
        return float(errors @ errors), 2 * errors / self._unit

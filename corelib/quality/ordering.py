"""How well one score for each image tells the order and the amount of change within subjects."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from corelib.geometry.arrays import Doubles

Numbers = NDArray[np.intp]
Known = NDArray[np.bool_] | bool
FEWEST_FOR_INTERVAL = 5
_RESAMPLES = 1000
_SIGNIFICANT = 0.05
_ROUNDING = 1e-9


def ordered_pairs(
    subjects: Sequence[str] | NDArray[Any], truth: Doubles, *, with_ties: bool = False
) -> tuple[Numbers, Numbers]:
    """The rows of each pair of one subject's images, once: those with the larger truth, and those with the smaller."""
    order = np.lexsort((truth, np.asarray(subjects)))
    starts = np.unique(np.asarray(subjects)[order], return_index=True)[1]
    pairs = [rows[np.array(np.tril_indices(len(rows), -1))] for rows in np.split(order, starts[1:])]
    later, earlier = np.concatenate(pairs, axis=1)
    kept = with_ties | (truth[later] > truth[earlier])
    return later[kept], earlier[kept]


def right_share(changes: Doubles) -> Doubles:
    """1 for a pair in the right order, and a half for one left undecided."""
    return (np.sign(changes) + 1) / 2


def evaluate_order(
    subjects: Sequence[str],
    units: Sequence[str],
    truth: Doubles,
    scores: Doubles,
    rivals: Mapping[str, Doubles],
    seed: int = 0,
) -> dict[str, Any] | None:
    """Each figure has a `value` and a 95 % `interval`, from resampling `units`. None where there are no pairs.

    A rival is another value for each image. It orders pairs in whichever direction suits it, and NaN is unknown.
    """
    later, earlier = ordered_pairs(subjects, truth)
    if not len(later):
        return None
    resampling = _Resampling(np.unique(units, return_inverse=True)[1], later, seed)
    changes = scores[later] - scores[earlier]
    right = right_share(changes)

    def against(values: Doubles) -> dict[str, Any] | None:
        change = values[later] - values[earlier]
        if not (known := np.isfinite(change)).any():
            return None
        change = np.where(known, change, 0)
        rises = bool(np.sign(change).sum() >= 0)
        theirs = right_share(change if rises else -change)
        return {
            "pairs": int(known.sum()),
            "rises": rises,
            "accuracy": resampling.share(theirs, known),
            "advantage": resampling.mean(right - theirs, known),
            "beaten": resampling.is_positive((right - theirs) * known),
            **resampling.correlations(changes, change, known, np.isfinite(values)),
        }

    return {
        "subjects": len({subjects[row] for row in later}),
        "units": resampling.count,
        "pairs": len(later),
        "usual_change": float(np.median(abs(changes))),
        "accuracy": resampling.share(right, True),
        "auc": resampling.figure(_area_under_curve(changes, resampling.of_pair)),
        **resampling.correlations(changes, truth[later] - truth[earlier], True, True),
        "beats_chance": resampling.is_positive(right - 0.5),
        "rivals": {name: figures for name, values in rivals.items() if (figures := against(values))},
    }


def doubts(evaluation: Mapping[str, Any] | None) -> Iterator[str]:
    if evaluation is None:
        yield "No held-out subject has a pair to order, so this model was never tested."
        return
    ordered = f"It orders {evaluation['accuracy']['value']:.0%} of {evaluation['pairs']} held-out pairs"
    if evaluation["units"] < FEWEST_FOR_INTERVAL:
        yield (
            f"This model is not shown to be better than chance. {ordered}, but {evaluation['units']} subjects or "
            f"groups are too few to tell; {FEWEST_FOR_INTERVAL} is the least."
        )
    elif not evaluation["beats_chance"]:
        yield f"As far as its test can tell, this model does no better than chance. {ordered}. Do not rely on it."
    brightness = evaluation["rivals"]["brightness"]
    is_rival = evaluation["beats_chance"] or brightness["advantage"]["value"] <= 0
    if is_rival and not brightness["beaten"]:
        yield (
            f"As far as its test can tell, this model does no better than mean brightness. {ordered}, and "
            f"brightness alone {brightness['accuracy']['value']:.0%}. Check the scanner or the lighting for drift."
        )


class _Resampling:
    """A figure is a function of how often each unit is drawn."""

    def __init__(self, of_image: Numbers, later: Numbers, seed: int) -> None:
        self._units, self.of_pair = np.unique(of_image[later], return_inverse=True)
        self._of_image, self.count = of_image, len(self._units)
        random = np.random.default_rng(seed)
        self._draws = random.multinomial(self.count, np.full(self.count, 1 / self.count), _RESAMPLES)
        self._signs = random.choice([-1, 1], (4 * _RESAMPLES, self.count))

    def figure(self, value_of: Callable[[Doubles], float]) -> dict[str, Any]:
        with np.errstate(invalid="ignore", divide="ignore"):
            value = value_of(np.ones(self.count))
            others = np.array([value_of(draw) for draw in self._draws])
        others = others[np.isfinite(others)]
        if not np.isfinite(value):
            return {"value": None, "interval": None}
        # Units that all agree say nothing of how others might differ.
        enough = self.count >= FEWEST_FOR_INTERVAL and len(others) > _RESAMPLES / 2 and np.ptp(others) > _ROUNDING
        return {"value": float(value), "interval": np.percentile(others, [2.5, 97.5]).tolist() if enough else None}

    def share(self, right: Doubles, known: Known) -> dict[str, Any]:
        """Where all are right or all wrong, the interval is Clopper and Pearson's for so many units."""
        figure, units = self.mean(right, known), np.count_nonzero(self._summed(np.ones_like(right) * known))
        if figure["value"] in (0, 1) and units >= FEWEST_FOR_INTERVAL:
            least = 0.025 ** (1 / int(units))
            figure["interval"] = [least, 1.0] if figure["value"] else [0.0, 1 - least]
        return figure

    def mean(self, values: Doubles, known: Known) -> dict[str, Any]:
        totals, counts = self._summed(values * known), self._summed(np.ones_like(values) * known)
        return self.figure(lambda draw: float(draw @ totals / (draw @ counts)))

    def correlations(self, x: Doubles, y: Doubles, known: Known, known_images: Known) -> dict[str, Any]:
        """The paper's r also counts each image paired with itself, as a point at (0, 0)."""
        sums = np.array([self._summed(term * known) for term in (np.ones_like(x), x, y, x * x, y * y, x * y)])
        with_selves = sums.copy()
        with_selves[0] += np.bincount(self._of_image, np.ones(len(self._of_image)) * known_images)[self._units]
        return {
            "r": self.figure(lambda draw: _correlation(*sums @ draw)),
            "r_paper": self.figure(lambda draw: _correlation(*with_selves @ draw)),
        }

    def is_positive(self, values: Doubles) -> bool:
        """A one-sided test that flips the signs of whole units. Unlike an interval, it holds for a few of them."""
        totals = self._summed(values)
        return bool((self._signs @ totals >= totals.sum()).mean() <= _SIGNIFICANT)

    def _summed(self, values: Doubles) -> Doubles:
        return np.bincount(self.of_pair, values, self.count).astype(float)


def _correlation(count: float, x: float, y: float, xx: float, yy: float, xy: float) -> float:
    spread_x, spread_y = xx - x * x / count, yy - y * y / count
    # What is left of a constant after rounding would correlate with anything.
    if not (spread_x > 1e-12 * xx and spread_y > 1e-12 * yy):
        return np.nan
    return float(np.clip((xy - x * y / count) / np.sqrt(spread_x * spread_y), -1, 1))


def _area_under_curve(changes: Doubles, units: Numbers) -> Callable[[Doubles], float]:
    """Each pair is a positive in its right order, and a negative in the other."""
    order = np.argsort(-changes)
    below, up_to = (np.searchsorted(-changes[order], changes, side) for side in ("left", "right"))

    def area(draw: Doubles) -> float:
        weights = draw[units]
        passed = np.concatenate([[0], np.cumsum(weights[order])])
        return float((weights * (passed[below] + passed[up_to])).sum() / (2 * passed[-1] ** 2))

    return area

"""Letting a fold's validation weigh the network against mean brightness and deformation. Its test rows play no part."""

import math
from dataclasses import dataclass

import numpy as np

from corelib.geometry.arrays import Doubles
from corelib.longitudinal.dataset import VisitDataset
from corelib.longitudinal.linear import Pairs
from corelib.quality.ordering import ordered_pairs
from corelib.training.splits import unit_of

# A rule is a rival where its share of pairs in order is within this, over the root of the validation's units.
_DOUBT = 0.3
# With this share in order, or this part of the target's variance left, a network is not worth improving.
_SETTLED_ORDER, _SETTLED_LOSS = 0.98, 0.05
# Fewer pairs may all be right by luck.
_FEWEST_TO_SETTLE = 100
_RIVAL_LOSS = 1.5
# A few dozen pairs cannot settle the parts' says, so they are drawn to a start. For an order, the network's is low: it
# fits its training pairs all but perfectly, and so is far surer than the cues, which are cross-validated.
_NETWORKS_SAY = 0.4
_FIRMNESS_OF_ORDER, _FIRMNESS_OF_TARGET = 40.0, 1.0


@dataclass(frozen=True)
class Cue:
    """`weights` are for its values. `scores` has one for each of the fold's pairs, held out, or NaN where unknown."""

    weights: Doubles
    scores: Doubles


class Mixer:
    """`pairs` are those of the fold's training and validation subjects. `network` has a score for each row."""

    def __init__(self, dataset: VisitDataset, fold: int) -> None:
        self._dataset, splits = dataset, np.array(dataset.splits[fold])
        subjects, truth = [str(row.subject) for row in dataset.rows], dataset.truth
        later, earlier = ordered_pairs(subjects, truth, with_ties=dataset.supervised)
        units = np.unique(list(map(unit_of, dataset.rows)), return_inverse=True)[1][later]
        change = truth[later] - truth[earlier] if dataset.supervised else None
        pairs = Pairs(later, earlier, units, change, np.zeros(len(later))).only(splits[later] != "test")
        is_trained = splits[pairs.later] == "train"
        self._is_held = is_trained if is_trained.all() else ~is_trained
        self.covariate_weights: Doubles = np.empty(0)
        if dataset.covariates:
            self.covariate_weights = pairs.only(is_trained).cross_validated(dataset.terms)[0]
        self.offsets = dataset.terms @ self.covariate_weights
        self.pairs = pairs.given(self.offsets)
        self._validation = self.pairs.only(self._is_held)

    def cue(self, values: Doubles) -> Cue:
        """`values` has a row for each of the cohort's, with NaN where it is unknown."""
        known, scores = np.isfinite(self.pairs.differences(values).sum(1)), np.full(len(self.pairs), np.nan)
        weights, scores[known] = self.pairs.only(known).cross_validated(values)
        return Cue(weights, scores)

    def is_settled(self, network: Doubles) -> bool:
        validation, scores = self._validation, self._validation.differences(network)
        if self._dataset.supervised:
            return validation.loss(scores) < _SETTLED_LOSS
        return len(validation) >= _FEWEST_TO_SETTLE and validation.in_order(scores) >= _SETTLED_ORDER

    def rivals(self, cue: Cue, network: Doubles) -> bool:
        """Whether it beats chance, and is as good as the network as far as the validation can tell."""
        known = np.isfinite(cue.scores)
        pairs, validation, scores = self.pairs.only(known), self._validation, self._validation.differences(network)
        if self._dataset.supervised:
            least = min(_RIVAL_LOSS * validation.loss(scores), 0.9 * pairs.loss(np.zeros(len(pairs))))
            return pairs.loss(cue.scores[known]) < least
        chance = max(pairs.in_order(np.zeros(len(pairs))), 0.5) + 0.8 / math.sqrt(len(set(pairs.units)))
        doubt = _DOUBT / math.sqrt(len(set(validation.units)))
        return pairs.in_order(cue.scores[known]) >= max(validation.in_order(scores) - doubt, min(chance, 1))

    def mix(self, network: Doubles, cues: dict[str, Cue]) -> dict[str, list[float]]:
        """The weights of each part of a score, by name. Alone, the network's is 1."""
        mix = {"network": [1.0]}
        if cues or self._dataset.covariates:
            terms = np.column_stack([self.pairs.differences(network), *(cue.scores for cue in cues.values())])
            known = np.isfinite(terms.sum(1))
            held = known & self._is_held
            prior, firmness = np.full(1 + len(cues), 1 / (1 + len(cues))), _FIRMNESS_OF_TARGET
            if not self._dataset.supervised:
                prior, firmness = np.array([_NETWORKS_SAY if cues else 1, *[1] * len(cues)], float), _FIRMNESS_OF_ORDER
            says = self.pairs.only(held).fitted(terms[held], firmness, prior)
            if "brightness" in cues and not self._dataset.supervised:
                says = self._no_worse_than(1 + list(cues).index("brightness"), says, terms, (known, held))
            mix = {"network": [float(says[0])]}
            mix |= {name: (say * cue.weights).tolist() for (name, cue), say in zip(cues.items(), says[1:], strict=True)}
        return mix | ({"covariates": self.covariate_weights.tolist()} if self._dataset.covariates else {})

    def _no_worse_than(self, rule: int, says: Doubles, terms: Doubles, sets: tuple[np.ndarray, ...]) -> Doubles:
        """The others' say is halved until the mix orders as many pairs as the rule, with a margin of two."""
        alone = np.eye(len(says))[rule]

        def holds(weights: Doubles) -> bool:
            return all(
                (pairs := self.pairs.only(kept)).in_order(terms[kept] @ weights) >= pairs.in_order(terms[kept] @ alone)
                for kept in sets
            )

        others = says * (1 - alone)
        for share in 0.5 ** np.arange(8):
            own = alone * (1 - share * (1 - says[rule]))
            if holds(own + share * others) and holds(own + 2 * share * others):
                return own + share * others
        return alone

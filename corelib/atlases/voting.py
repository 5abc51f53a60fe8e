"""Each structure's share of the votes. An atlas abstains where it shows nothing, and on a structure that it lacks."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from corelib.atlases.boxes import Boxed, enclosing, relative, shape_of, widened
from corelib.atlases.propagating import FULL, Propagated
from corelib.atlases.target import Floats, Target

_SPLIT_WITHIN = 0.4


class Tally:
    """One vote for each atlas. `boxes` hold all that any atlas gives each structure, and `region` holds those."""

    def __init__(self, atlases: Sequence[Propagated], target: Target) -> None:
        keys = dict.fromkeys(key for atlas in atlases for key in atlas.boxes)
        boxes = {key: enclosing(own.boxes[key] for own in atlases if key in own.boxes) for key in keys}
        self.boxes = {key: widened(box, 1, target.grid.shape) for key, box in boxes.items() if min(shape_of(box))}
        self.region, self.atlases = widened(enclosing(self.boxes.values()), 4, target.grid.shape), atlases
        self._is_known = np.isfinite(target.contrast[self.region])
        self._votes = {key: np.zeros(shape_of(box), np.float32) for key, box in self.boxes.items()}
        self.voters = {key: np.zeros(shape_of(box), np.float32) for key, box in self.boxes.items()}
        for atlas in atlases:
            for key, share, shows in self.ballots(atlas):
                self._votes[key] += share
                self.voters[key] += shows

    def ballots(self, atlas: Propagated) -> Iterator[tuple[str, Floats, NDArray[np.bool_]]]:
        """In the box of each of its structures: that one's part of each voxel, and where the atlas has a say."""
        shows = self.shown_by(atlas)
        for key, share in atlas.shares():
            if box := self.boxes.get(key):
                near = shows[relative(box, self.region)]
                yield key, near * (share.within(box) / np.float32(FULL)), near

    def shown_by(self, atlas: Propagated) -> NDArray[np.bool_]:
        """In the region."""
        return np.isfinite(atlas.contrast(self.region)) & self._is_known

    def shares(self) -> dict[str, Boxed]:
        return {key: Boxed(box, self._votes[key] / np.maximum(self.voters[key], 1)) for key, box in self.boxes.items()}

    def disputed(self) -> NDArray[np.bool_]:
        """The voxels of the region on which the vote is split, or all if there are none."""
        split = np.zeros(shape_of(self.region), bool)
        for share in self.shares().values():
            split[relative(share.box, self.region)] |= abs(share.values - 0.5) < _SPLIT_WITHIN
        return split if split.any() else ~split

    def agreement(self, atlas: Propagated) -> dict[str, float]:
        """The Dice of each of its structures with the majority of the others, where both have a say."""
        found = {}
        for key, share, shows in self.ballots(atlas):
            others = self.voters[key] - shows
            compared = shows & (others > 0)
            own, theirs = compared & (share > 0.5), compared & (self._votes[key] - share > others / 2)
            if size := np.count_nonzero(own) + np.count_nonzero(theirs):
                found[key] = float(2 * np.count_nonzero(own & theirs) / size)
        return found

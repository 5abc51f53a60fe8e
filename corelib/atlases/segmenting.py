"""From an image and its atlases to its labels."""

import hashlib
import logging
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from corelib.atlases import judging
from corelib.atlases.atlas import Atlas, numbered
from corelib.atlases.deciding import decided
from corelib.atlases.measuring import Fused, label_map, measured
from corelib.atlases.propagating import Propagated, Shelf
from corelib.atlases.registering import propagated
from corelib.atlases.target import Target
from corelib.atlases.voting import Tally
from corelib.atlases.weighting import weighted_shares
from corelib.errors import ChronoRegError, is_gpu_fault
from corelib.geometry import Volume
from corelib.geometry.volume import adopt_volume
from corelib.memory import free_host_bytes, require_memory
from corelib.progress import Progress, portion
from corelib.registration.methods import Method
from corelib.registration.pair import check_grids
from corelib.results.passed_verdicts import attributed
from corelib.results.records.segmentations import LEFT_OUT, PASSED_OVER, USED
from corelib.results.verdict import Verdict
from corelib.settings.segmentation import MAJORITY

# For each voxel of the image: its own arrays, a field, and one atlas's or the fusion's.
_BYTES = 100
_ITSELF = "It is the image itself."
_MOST_CAUSES = 10

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Part:
    """One atlas's. Unless its `status` is used, `problem` says why. `weight` is its share of all votes."""

    status: str
    problem: str = ""
    match: float | None = None
    agreement: float | None = None
    weight: float | None = None
    structures: int | None = None


@dataclass(frozen=True)
class Segmented:
    labels: Volume
    disagreement: Volume
    structures: list[Fused]
    parts: list[Part]
    verdict: Verdict


def segmented(
    image: Volume,
    atlases: Mapping[str, Callable[[], Atlas]],
    method: Method,
    fusion: str,
    shelf: Shelf,
    progress: Progress,
) -> Segmented:
    """Each of the `atlases` is loaded when its turn comes, and may fail to be."""
    require_memory(_BYTES * math.prod(image.grid.shape), free_host_bytes(), "This segmentation")
    check_grids(image.grid, image.grid)
    panel = _Panel(Target(image), list(atlases))
    panel.register(list(atlases.values()), method, shelf, portion(progress, 0, 0.8))
    progress(0.8, "Comparing the atlases")
    panel.leave_out(judging.unlike_the_image({number: own.match for number, own in panel.used.items()}))
    tally, agreements = panel.tallied()
    if outliers := judging.unlike_the_others(agreements):
        panel.leave_out(outliers)
        tally, agreements = panel.tallied()
    if fusion == MAJORITY:
        disputed = tally.disputed()
        shares, weights = tally.shares(), [float(tally.shown_by(own)[disputed].sum()) for own in tally.atlases]
    else:
        shares, weights = weighted_shares(tally, panel.target, portion(progress, 0.82, 0.98))
    for number, weight in zip(panel.used, weights, strict=True):
        panel.parts[number] = replace(panel.parts[number], weight=weight / (sum(weights) or 1))
    overlaps = {pair for own in tally.atlases for pair in own.overlaps}
    masks = decided(shares, overlaps, tally.region, keeps_volumes=fusion != MAJORITY)
    structures = numbered(one for own in tally.atlases for one in own.structures)
    fused, disagreement = measured(structures, masks, tally, list(agreements.values()), panel.target)
    labels = label_map({structures[key].number: mask for key, mask in masks.items()}, panel.target.grid.shape)
    parts = [panel.parts[number] for number in range(len(atlases))]
    left_out = sum(own.status == LEFT_OUT for own in parts)
    verdict = judging.verdict_of(fused, tally, judging.twins_among(tally, structures), left_out)
    return Segmented(adopt_volume(labels, image.grid), adopt_volume(disagreement, image.grid), fused, parts, verdict)


class _Panel:
    """The atlases that are `used`, and the `parts` of all, by their places in the list."""

    def __init__(self, target: Target, names: Sequence[str]) -> None:
        self.target, self._names = target, names
        self.used, self.parts = dict[int, Propagated](), dict[int, Part]()

    def register(
        self, loaders: Sequence[Callable[[], Atlas]], method: Method, shelf: Shelf, progress: Progress
    ) -> None:
        """The image's own labels would win every vote, and a repeated atlas would agree with itself."""
        seen = dict[bytes, str]()

        def take(number: int, *, may_be_itself: bool) -> None:
            name, image = self._names[number], self.target.image

            def step(done: float, _: str = "") -> None:
                progress((number + done) / len(loaders), f"Atlas {number + 1} of {len(loaders)}")

            step(0)
            try:
                (atlas := loaders[number]()).check()
                is_itself = atlas.image.grid == image.grid and np.array_equal(atlas.image.array, image.array, True)
                if is_itself and not may_be_itself:
                    self.parts[number] = Part(PASSED_OVER, _ITSELF)
                elif (first := seen.setdefault(_digest(atlas), name)) != name:
                    self.parts[number] = Part(PASSED_OVER, f"It repeats {first}.")
                else:
                    own = propagated(str(number), atlas, self.target, method, shelf, step)
                    self.used[number], self.parts[number] = own, Part(USED, "", own.match, structures=len(own.boxes))
            except ChronoRegError as error:
                if is_gpu_fault(error):
                    raise
                self.leave_out({number: str(error)})

        for number in range(len(loaders)):
            take(number, may_be_itself=False)
        for number in [number for number, own in self.parts.items() if own.problem == _ITSELF and not self.used]:
            _log.warning("The image is its own atlas, %s, and there is no other.", self._names[number])
            take(number, may_be_itself=True)
        if not self.used:
            causes = attributed({self._names[number]: [own.problem] for number, own in self.parts.items()})
            raise ChronoRegError("\n".join(["No atlas can be used.", *causes[:_MOST_CAUSES]]))

    def leave_out(self, problems: Mapping[int, str]) -> None:
        for number, problem in problems.items():
            _log.warning("Atlas %s is left out. %s", self._names[number], problem)
            self.used.pop(number, None)
            self.parts[number] = replace(self.parts.get(number, Part(USED)), status=LEFT_OUT, problem=problem)

    def tallied(self) -> tuple[Tally, dict[int, dict[str, float]]]:
        tally = Tally(list(self.used.values()), self.target)
        agreements = {number: tally.agreement(own) for number, own in self.used.items()}
        for number, own in agreements.items():
            mean = float(np.mean(list(own.values()))) if own else None
            self.parts[number] = replace(self.parts[number], agreement=mean)
        return tally, agreements


def _digest(atlas: Atlas) -> bytes:
    digest = hashlib.sha256()
    for volume in (atlas.image, *filter(None, (own.coverage for own in atlas.structures))):
        digest.update(volume.array.data)
        digest.update(volume.grid.index_to_world.tobytes())
    return digest.digest() + repr([own.name for own in atlas.structures]).encode()

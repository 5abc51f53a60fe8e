"""Two visits, aligned as well as can be without warping their lesions away."""

from collections.abc import Sequence
from dataclasses import dataclass

from corelib.geometry import Volume
from corelib.progress import Progress, portion, silent
from corelib.tracking.aligning import Alignment, registered_both_ways
from corelib.tracking.detecting import lesions_in
from corelib.tracking.evening import Compared
from corelib.tracking.findings import painted
from corelib.tracking.lesions import Lesion, spared_by
from corelib.tracking.spots import Search
from corelib.tracking.stacks import Marks, blurred
from corelib.tracking.stars import Star

_STEPS = 3
# A flow squeezes a new lesion, and draws the tissue round it along: so far in its radii, or in nodes.
_DISTURBED_RADII, _DISTURBED_NODES = 1.3, 4.0


@dataclass(frozen=True)
class Settled:
    """`outlined` marks those `lesions` that have grown or shrunk, on the halfway grid.

    `disturbed` marks the surroundings of all that have changed.
    """

    alignment: Alignment
    compared: Compared
    lesions: list[Lesion]
    outlined: Marks
    disturbed: Marks


def aligned(first: Volume, later: Volume, device: str = "auto", progress: Progress = silent) -> Settled:
    """For callers who want no findings. `alignment.halfway` has the log growth, and `OnFirst` of it the field."""
    return settled(registered_both_ways(first, later, device, portion(progress, 0, 0.5))[0], portion(progress, 0.5, 1))


def settled(alignment: Alignment, progress: Progress = silent, drawn: Sequence[Star] = ()) -> Settled:
    """`drawn` are the shapes of given structures, which may be lesions."""
    progress(0, "Outlining lesions")
    compared, grid = alignment.compared(rounds=3), alignment.halfway.grid
    lesions = lesions_in(alignment, compared, drawn)
    outlined = spared_by([lesion for lesion in lesions if lesion.kind in ("grown", "shrunk")], alignment)
    unpaired = [lesion for lesion in lesions if not all(lesion.outlines)]
    disturbed = spared_by([lesion for lesion in lesions if lesion.kind], alignment, _DISTURBED_RADII)
    for step in range(_STEPS):
        progress((step + 2) / (_STEPS + 2), "Refining halfway between the visits")
        if step == 0 and any(lesion.kind for lesion in lesions):
            alignment.spare(*(outlined | spared_by(unpaired, alignment, reach) for reach in (0.2, _DISTURBED_RADII)))
            compared = alignment.compared()
        if step == 1 and (spots := list(Search(alignment, compared, outlined, disturbed).clear_spots())):
            marks, node_mm = painted(spots, grid)[0] > 0, alignment.halfway.nodes.spacing_mm
            alignment.spare(*(blurred(marks, grid, width * node_mm) > 0.1 / width for width in (1.6, _DISTURBED_NODES)))
            compared = alignment.compared()
        alignment.refine(compared)
        compared = alignment.compared()
    alignment.halfway = alignment.halfway.unfolded()
    # The first field was drawn aside by the lesions themselves.
    lesions = [lesion.placed(alignment.halfway) for lesion in lesions]
    return Settled(alignment, compared, lesions, outlined, disturbed)

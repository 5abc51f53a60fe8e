"""The fused structures: their label map, and how sure each is."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from corelib.atlases.boxes import Boxed, grid_of_box, relative, shape_of, widened
from corelib.atlases.target import Floats, Target
from corelib.atlases.voting import Tally
from corelib.geometry.regridding import long_axes
from corelib.geometry.structures import Structure
from corelib.geometry.volume import adopt_volume

# Of a structure. An atlas that shows less of it gives it no size.
_NEARLY_ALL = 0.95


@dataclass(frozen=True)
class Fused:
    """Sizes count voxels. `atlas_sizes` are what single atlases give, and `atlases` counts those that show it.

    `agreement` is the mean Dice of each with the others' majority. It `is_cut` by the image's edge, or `is_unshown`
    where it runs into a part of the image that none of its atlases shows.
    """

    structure: Structure
    size: int
    atlases: int
    atlas_sizes: Sequence[float]
    agreement: float | None
    is_cut: bool
    is_unshown: bool


def measured(
    structures: Mapping[str, Structure],
    masks: Mapping[str, Boxed],
    tally: Tally,
    agreements: Sequence[Mapping[str, float]],
    target: Target,
) -> tuple[list[Fused], Floats]:
    """Also, for each voxel, the part of the atlases that label it otherwise."""
    against, voters = np.zeros((2, *shape_of(tally.region)), np.float32)
    sizes = {key: int(np.count_nonzero(mask.values)) for key, mask in masks.items()}
    counts, atlas_sizes = dict.fromkeys(structures, 0), {key: list[float]() for key in structures}
    for atlas in tally.atlases:
        differs = np.zeros(against.shape, bool)
        for key, share, shows in tally.ballots(atlas):
            differs[relative(masks[key].box, tally.region)] |= shows & ((share > 0.5) != masks[key].values)
            shown = np.count_nonzero(shows & masks[key].values)
            counts[key] += bool(shown >= sizes[key] / 2)
            atlas_sizes[key] += [float(share.sum(dtype=float))] * int(shown >= _NEARLY_ALL * sizes[key])
        against += differs
        voters += tally.shown_by(atlas)
    fused = []
    for key, structure in structures.items():
        dices = [own[key] for own in agreements if key in own]
        if sizes.get(key):
            structure, ends = _drawn(structure, masks[key], target), _ends(masks[key], tally.voters[key], target)
        else:
            ends = False, False
        mean = float(np.mean(dices)) if dices else None
        fused.append(Fused(structure, sizes.get(key, 0), counts[key], atlas_sizes[key], mean, *ends))
    whole = tuple(slice(0, side) for side in target.grid.shape)
    return fused, Boxed(tally.region, against / np.maximum(voters, 1)).within(whole)


def label_map(masks: Mapping[int, Boxed], shape: tuple[int, ...]) -> np.ndarray:
    """Of structures that overlap, the smaller lies on top."""
    labels = np.zeros(shape, np.min_scalar_type(max(masks, default=1)))
    for number, mask in sorted(masks.items(), key=lambda item: -np.count_nonzero(item[1].values)):
        labels[mask.box][mask.values] = number
    return labels


def _drawn(structure: Structure, mask: Boxed, target: Target) -> Structure:
    box = widened(mask.trimmed().box, 1, target.grid.shape)
    return replace(structure, coverage=adopt_volume(mask.within(box).astype(np.float32), grid_of_box(target.grid, box)))


def _ends(mask: Boxed, voters: Floats, target: Target) -> tuple[bool, bool]:
    """Whether it borders on what is not in the image, and on what is in the image but in none of its atlases."""
    box = widened(mask.box, long_axes(target.grid)[::-1].astype(int))
    near = _with_neighbours(mask.within(box))
    in_image = Boxed(inner := widened(box, 0, target.grid.shape), np.isfinite(target.contrast[inner])).within(box)
    unshown = Boxed(mask.box, voters == 0).within(box)
    return bool((near & ~in_image).any()), bool((near & in_image & unshown).any())


def _with_neighbours(mask: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """The mask has an empty rim."""
    return np.any([mask, *(np.roll(mask, by, axis) for by in (-1, 1) for axis in range(3))], axis=0)

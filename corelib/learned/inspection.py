"""Reading a whole cohort once before training, so that every bad row is found at the start."""

import hashlib
import logging
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from corelib.errors import ChronoRegError
from corelib.geometry import Grid, Volume
from corelib.geometry.grid import corners_mm
from corelib.geometry.volume import volume_in_3d
from corelib.learned.preprocessing import dimensions, upright
from corelib.preprocessing.cohort import CohortRow, loaded
from corelib.preprocessing.intensities import intensity_window
from corelib.progress import Progress
from corelib.training.process_group import ProcessGroup
from corelib.training.rows import refuse, refuse_leaks, require_rows, voxel_digest
from corelib.training.splits import assign_splits, split_problems

ATLAS = "atlas"
_MOST_LABELS = 2000
_MOST_LENGTH_RATIO = 10

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Facts:
    """`labels` is empty without a label map. The digests tell whether the voxels have changed."""

    grid: Grid
    labels: list[int]
    image_digest: str
    label_digest: str


@dataclass(frozen=True)
class Member:
    row: CohortRow
    facts: Facts
    split: str


def inspect_cohort(
    rows: Sequence[CohortRow], atlas: CohortRow | None, seed: int, processes: ProcessGroup, progress: Progress
) -> list[Member]:
    """Any atlas comes last, in a split of its own."""
    everyone = [*rows, atlas] if atlas else list(rows)
    require_rows(everyone)
    found = processes.map(_facts_or_problems, everyone, progress, "Checking the images")
    problems = [*split_problems(rows)]
    problems += [(number, text) for number, entry in enumerate(found) if isinstance(entry, list) for text in entry]
    grids = {number: entry.grid for number, entry in enumerate(found) if isinstance(entry, Facts)}
    problems += [*_odd_sizes(grids), *_odd_dimensions(grids)]
    refuse(everyone, problems)
    splits = [*assign_splits(rows, seed), ATLAS]
    members = [Member(*parts) for parts in zip(everyone, found, splits, strict=False)]  # type: ignore[arg-type]
    if atlas:
        members = _without_the_atlas(members)
    refuse_leaks([(member.row, member.facts.image_digest, member.split) for member in members])
    return members


def cohort_digest(members: Sequence[Member]) -> str:
    """Subjects may be renamed, but not regrouped."""
    groups: dict[str, int] = {}
    parts = [
        (
            groups.setdefault(member.row.subject, len(groups)),
            member.split,
            member.facts.image_digest,
            member.facts.label_digest,
        )
        for member in members
    ]
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def _odd_sizes(grids: dict[int, Grid]) -> Iterator[tuple[int, str]]:
    usual = statistics.median_low([grid.extent_mm.max() for grid in grids.values()] or [1])
    for number, grid in grids.items():
        if not 1 / _MOST_LENGTH_RATIO < (length := grid.extent_mm.max()) / usual < _MOST_LENGTH_RATIO:
            yield number, f"Its image is {length:.3g} mm long and the others {usual:.3g} mm. Check the units."


def _odd_dimensions(grids: dict[int, Grid]) -> Iterator[tuple[int, str]]:
    usual = statistics.median_high(list(map(dimensions, grids.values())) or [3])
    for number, grid in grids.items():
        if dimensions(grid) != usual:
            yield number, f"Its image is {dimensions(grid)}D and the others {usual}D. A model takes only one kind."


def _without_the_atlas(members: list[Member]) -> list[Member]:
    *others, atlas = members
    kept = [member for member in others if member.facts.image_digest != atlas.facts.image_digest]
    for member in others:
        if member.facts.image_digest == atlas.facts.image_digest:
            _log.warning("%s is the atlas itself, and is not registered to it.", member.row)
    return [*kept, atlas]


def _facts_or_problems(row: CohortRow) -> Facts | list[str]:
    facts, problems = None, []
    try:
        image = loaded(row.image)
        dimensions(image.grid)
        image = volume_in_3d(image)
        intensity_window(image, "row's")
        facts = Facts(image.grid, [], voxel_digest(image.array, image.grid), "")
    except ChronoRegError as error:
        problems.append(str(error))
    try:
        if row.label is not None:
            label = volume_in_3d(loaded(row.label))
            facts = facts and replace(
                facts, labels=_label_values(label, facts.grid), label_digest=voxel_digest(label.array, label.grid)
            )
    except ChronoRegError as error:
        problems.append(str(error))
    return problems if problems or not facts else facts


def _label_values(label: Volume, image: Grid) -> list[int]:
    values = np.unique(label.array)
    if not np.isfinite(values).all() or (values != values.round()).any() or len(values) > _MOST_LABELS:
        raise ChronoRegError(f"Its label map must hold at most {_MOST_LABELS:,} whole numbers. Is it an image?")
    if not values.any():
        raise ChronoRegError("Its label map is empty.", "Leave the cell blank for a scan without labels.")
    if (min(label.grid.shape) == 1) != (min(image.shape) == 1):
        raise ChronoRegError("One of its image and its label map is a slice, and the other a volume.")
    if label.grid != image and not image.contains(label.grid.to_world(np.argwhere(label.array)[:, ::-1])).any():
        raise ChronoRegError("Its labels lie outside its image.", "Check that they were drawn on that image.")
    apart_mm = abs(corners_mm(upright(label.grid)) - corners_mm(upright(image))).max()
    if label.grid.shape == image.shape and apart_mm > image.spacing_mm.max() / 2:
        raise ChronoRegError(
            "Its label map has the image's shape, but another spacing or position.", "Save it with the image's header."
        )
    return [int(value) for value in values if value]

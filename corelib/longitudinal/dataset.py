"""A cohort's visits, checked and read once, as the network sees them."""

import hashlib
import logging
import math
import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from numbers import Real

import numpy as np
import torch
from torch import Tensor

from corelib.errors import ChronoRegError
from corelib.geometry.arrays import Doubles
from corelib.longitudinal.covariates import Covariate, covariates_in, terms_of
from corelib.longitudinal.deformation import SIDES
from corelib.longitudinal.viewport import LEAST_SEEN, Viewport, mean_brightness, viewport_for
from corelib.memory import free_host_bytes, require_memory
from corelib.preprocessing.cohort import CohortRow
from corelib.preprocessing.picture import Picture, as_picture
from corelib.progress import Progress, portion
from corelib.settings.comparison import ComparisonTraining
from corelib.training.process_group import ProcessGroup
from corelib.training.rows import refuse, refuse_leaks, voxel_digest
from corelib.training.splits import assign_folds, assign_splits, has_splits, split_problems, unit_of

_HELD_OUT_SHARE = 0.15
_MOST_LENGTH_RATIO = 4
_THINNEST = 4
_MOST_NAMED = 20

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Facts:
    extent: Doubles
    voxels: int
    is_colour: bool
    has_scale: bool
    brightness: float
    digest: str


@dataclass(frozen=True)
class VisitDataset:
    """Each array has one entry for each row. `truth` is the target, or without one the time.

    `splits` has each row's split in each fold. `settings` are resolved. `terms` are those of the `covariates`.
    Visits are registered in `fine_viewport`.
    """

    rows: list[CohortRow]
    images: Tensor
    truth: Doubles
    brightness: Doubles
    splits: list[list[str]]
    viewport: Viewport
    settings: ComparisonTraining
    digest: str
    fine_viewport: Viewport
    covariates: list[Covariate]
    terms: Doubles

    @property
    def supervised(self) -> bool:
        return self.rows[0].target is not None

    @property
    def steps(self) -> int:
        """The most that one run of each fold takes, together."""
        batches = (math.ceil(fold.count("train") / (self.settings.batch_size or 1)) for fold in self.splits)
        return sum(batches) * (self.settings.epochs or 0)

    def subjects(self, fold: int, split: str) -> list[list[int]]:
        """The numbers of each subject's rows."""
        found = defaultdict(list)
        for number, row in enumerate(self.rows):
            if self.splits[fold][number] == split:
                found[row.subject].append(number)
        return list(found.values())


def read_dataset(
    cohort: Sequence[CohortRow], settings: ComparisonTraining, processes: ProcessGroup, progress: Progress
) -> VisitDataset:
    supervised = any(row.target is not None for row in cohort)
    if settings.baseline and not supervised:
        raise ChronoRegError("The baseline predicts a value from each image.", "Name its column with --target.")
    found = processes.map(_facts_or_problem, cohort, portion(progress, 0, 0.5), "Checking the images")
    readable = {number: entry for number, entry in enumerate(found) if isinstance(entry, _Facts)}
    problems = [(number, entry) for number, entry in enumerate(found) if isinstance(entry, str)]
    problems += [*split_problems(cohort), *_value_problems(cohort, supervised), *_misfits(readable, settings)]
    refuse(cohort, problems)

    numbers = _comparable(cohort, supervised)
    rows, facts = [cohort[number] for number in numbers], [readable[number] for number in numbers]
    covariates = covariates_in(rows, supervised=supervised)
    if covariates and settings.baseline:
        raise ChronoRegError("The baseline predicts from each image alone.", "Leave the covariates out.")
    splits = _splits(rows, settings)
    sides = splits[0] if len(splits) == 1 else list(map(unit_of, rows))
    refuse_leaks([(row, visit.digest, side) for row, visit, side in zip(rows, facts, sides, strict=True)])
    dimensions, has_scale = len(facts[0].extent), all(visit.has_scale for visit in facts)
    settings = settings.resolved(
        dimensions=dimensions, images=splits[0].count("train"), folds=len(splits), has_scale=has_scale
    )
    seen = [number for number in range(len(rows)) if any(fold[number] == "train" for fold in splits)]
    viewport = _frame([facts[number] for number in seen], settings)
    if settings.intensities == "cohort":
        viewport = _windowed(viewport, [rows[number] for number in seen], processes, portion(progress, 0.5, 0.5))
    truth = np.array([row.target if supervised else row.time for row in rows], float)
    subjects = np.unique([str(row.subject) for row in rows], return_inverse=True)[1]
    identity = [subjects.tolist(), truth.tolist(), supervised, splits, [visit.digest for visit in facts]]
    terms = terms_of(covariates, [row.covariates or {} for row in rows])
    identity += [terms.tolist()] * bool(covariates)
    images = _framed(rows, viewport, processes, portion(progress, 0.5, 1))
    fine = _fine_frame([facts[number] for number in seen], settings)
    brightness, digest = np.array([visit.brightness for visit in facts]), hashlib.sha256(repr(identity).encode())
    return VisitDataset(
        rows, images, truth, brightness, splits, viewport, settings, digest.hexdigest(), fine, covariates, terms
    )


def on_one_window(dataset: VisitDataset, processes: ProcessGroup, progress: Progress) -> VisitDataset:
    """With all images scaled alike."""
    seen = [row for row, *splits in zip(dataset.rows, *dataset.splits, strict=True) if "train" in splits]
    viewport = _windowed(dataset.viewport, seen, processes, progress)
    return replace(dataset, viewport=viewport, images=_framed(dataset.rows, viewport, processes, progress, warn=False))


def _facts_or_problem(row: CohortRow) -> _Facts | str:
    try:
        picture = as_picture(row.image)
        brightness = mean_brightness(picture)
    except ChronoRegError as error:
        return str(error)
    digest = voxel_digest(picture.channels, picture.grid)
    return _Facts(
        picture.upright_extent,
        math.prod(picture.grid.shape),
        len(picture.channels) > 1,
        picture.has_scale,
        brightness,
        digest,
    )


def _value_problems(rows: Sequence[CohortRow], supervised: bool) -> Iterator[tuple[int, str]]:
    needed = "target" if supervised else "time"
    for number, row in enumerate(rows):
        for name in ("time", "target", "measure"):
            value = getattr(row, name)
            if (value is not None or name == needed) and not (isinstance(value, Real) and math.isfinite(value)):
                yield number, f"Its {name} must be a number, not {value!r}."


def _misfits(facts: dict[int, _Facts], settings: ComparisonTraining) -> Iterator[tuple[int, str]]:
    if not facts:
        return
    dimensions = statistics.mode(len(visit.extent) for visit in facts.values())
    usual = statistics.median_low(visit.extent.max() for visit in facts.values())
    true_sizes = settings.scale == "mm" or (
        settings.scale == "auto" and all(visit.has_scale for visit in facts.values())
    )
    for number, visit in facts.items():
        if len(visit.extent) != dimensions:
            yield number, f"Its image is {len(visit.extent)}D, and the others are {dimensions}D."
        elif true_sizes and not visit.has_scale:
            yield number, "Its image has no pixel size. Choose the scale fit, or save it as NRRD with its spacing."
        elif true_sizes and not 1 / _MOST_LENGTH_RATIO < visit.extent.max() / usual < _MOST_LENGTH_RATIO:
            lengths = f"{visit.extent.max():.3g} mm long and the others {usual:.3g} mm"
            yield number, f"Its image is {lengths}. Check the units, or choose the scale fit."


def _comparable(rows: Sequence[CohortRow], supervised: bool) -> list[int]:
    """The rows of subjects with a change to learn from, in an order that does not depend on the table's."""
    values = defaultdict(set)
    for row in rows:
        values[row.subject].add(row.target if supervised else row.time)
    # A target that stays the same teaches something; a time that does, nothing.
    counts = {subject: len(distinct) for subject, distinct in values.items()}
    if supervised and max(counts.values()) > 1:
        counts = dict.fromkeys(counts, 0)
        for row in rows:
            counts[row.subject] += 1
    kept = [number for number, row in enumerate(rows) if counts[row.subject] > 1]
    if len({unit_of(rows[number]) for number in kept}) < 2:
        raise ChronoRegError(
            f"Training needs at least two subjects or groups whose {'target' if supervised else 'time'} differs "
            "between their images.",
            "Check that the subject's column names the person, not the visit.",
        )
    if alone := [str(subject) for subject, count in counts.items() if count < 2]:
        _log.warning("These subjects have only one visit, and are left out: %s.", listed(alone))
    return sorted(
        kept, key=lambda number: (str(rows[number].subject), rows[number].time or 0, rows[number].target or 0)
    )


def _splits(rows: Sequence[CohortRow], settings: ComparisonTraining) -> list[list[str]]:
    folds = settings.fold_count(len(set(map(unit_of, rows))), has_splits=has_splits(rows))
    splits = assign_folds(rows, settings.seed, folds, _HELD_OUT_SHARE) if folds > 1 else []
    splits = splits or [assign_splits(rows, settings.seed, _HELD_OUT_SHARE)]
    if "train" not in splits[0]:
        raise ChronoRegError("No subject with two visits is in the split train.", "Put some there.")
    if not all("val" in fold for fold in splits):
        _log.warning("There are too few subjects for a validation split, so the training subjects decide when to stop.")
    return splits


def _frame(facts: Sequence[_Facts], settings: ComparisonTraining) -> Viewport:
    colour = sum(visit.is_colour for visit in facts)
    if 0 < colour < len(facts):
        _log.warning("%d of %d images are in colour. All are used as most of them are.", colour, len(facts))
    channels, extents = 3 if 2 * colour > len(facts) else 1, [visit.extent for visit in facts]
    return viewport_for(extents, settings.side or 0, channels, true_sizes=settings.scale == "mm")


def _fine_frame(facts: Sequence[_Facts], settings: ComparisonTraining) -> Viewport:
    """No finer than the images."""
    dimensions, voxels = len(facts[0].extent), statistics.median(visit.voxels for visit in facts)
    side = min(max(SIDES[dimensions], settings.side or 0), round(voxels ** (1 / dimensions)))
    return viewport_for([visit.extent for visit in facts], side, 1, true_sizes=settings.scale == "mm")


def _windowed(viewport: Viewport, rows: Sequence[CohortRow], processes: ProcessGroup, progress: Progress) -> Viewport:
    sample = rows[:: math.ceil(len(rows) / 100)]
    windows = processes.map(
        lambda row: viewport.own_window(as_picture(row.image)), sample, progress, "Reading the images"
    )
    return replace(viewport, window=tuple(np.median(windows, axis=0).tolist()))


def _framed(
    rows: Sequence[CohortRow], viewport: Viewport, processes: ProcessGroup, progress: Progress, *, warn: bool = True
) -> Tensor:
    needed = 8 * len(rows) * viewport.channels * math.prod(viewport.shape)
    require_memory(needed, free_host_bytes(), "Holding the cohort", remedy="Choose a smaller side.")

    def read(row: CohortRow) -> tuple[np.ndarray, Picture]:
        """The picture comes back without its voxels."""
        picture = as_picture(row.image)
        return viewport.view(picture), replace(picture, channels=np.empty(0))

    views, pictures = zip(*processes.map(read, rows, progress, "Reading the images"), strict=True)
    if warn:
        _report_geometry(list(zip(rows, pictures, strict=True)), viewport)
    return torch.from_numpy(np.stack(views))


def _report_geometry(images: Sequence[tuple[CohortRow, Picture]], viewport: Viewport) -> None:
    if cut := [str(row) for row, picture in images if viewport.share_seen(picture) < LEAST_SEEN]:
        _log.warning("These images are much larger than the others, and only their middle is used: %s.", listed(cut))
    if thin := [str(row) for row, picture in images if viewport.lengths(picture).min() < _THINNEST]:
        _log.warning("These images are flat in the network's view. Save them with their voxel size: %s.", listed(thin))
    firsts = {row.subject: picture for row, picture in reversed(images)}
    if unlike := {str(row.subject) for row, picture in images if viewport.differences(picture, firsts[row.subject])}:
        _log.warning(
            "The visits of these subjects differ in coverage or resolution. If that goes with time, the network may "
            "learn it in place of the change: %s.",
            listed(sorted(unlike)),
        )


def listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
    return ", ".join(names[:_MOST_NAMED]) + more

"""Assessing a registration after AAPM TG-132, so that a wrong field does not pass for a right one."""

import logging
import operator
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np

from corelib.errors import ChronoRegError
from corelib.geometry import DisplacementField, Volume
from corelib.geometry.arrays import Doubles, apply_affine
from corelib.geometry.field import displaced, field_in_3d
from corelib.geometry.grid import grid_in_3d
from corelib.geometry.regridding import long_axes
from corelib.kernels import cpu_kernels
from corelib.memory import free_host_bytes
from corelib.progress import Progress, portion, silent
from corelib.quality.sliding import on_sliding_surface
from corelib.quality.structures import agreement, cut_off
from corelib.registration.device_copies import DeviceCopies
from corelib.registration.methods import Reverse, Solution
from corelib.registration.qa.judging import judged
from corelib.registration.qa.measuring import TISSUE, Measurements, Previews, measure, sample
from corelib.registration.uncertainty.estimating import Uncertainty, estimate_uncertainty
from corelib.registration.uncertainty.summary import summarised
from corelib.results.measures import Check, Quality
from corelib.results.uncertainty import UncertaintySummary
from corelib.results.verdict import Verdict
from corelib.settings.quality import QualitySettings

_MOST_POINTS = 50_000
_LEAST_MASK_OVERLAP = 0.5
# For each voxel, to measure and write a result while the pair is registered the other way.
_SIDE_BY_SIDE_BYTES = 400
_TURNED_OFF = Uncertainty(None, "The uncertainty was turned off.")
_WORDS = {
    "dice": "Dice of {structure!r}, {after:.2f}, is under the tolerance of {tolerance:g}",
    "surface_mm": "mean surface distance of {structure!r}, {after:.2f} mm, is over the tolerance of {tolerance:.3g} mm",
    "volume_percent": "volume of {structure!r} differs by {after:+.1f} %, over the tolerance of {tolerance:g} %",
    "consistency_mm": "inverse consistency error, {after:.2f} mm, is over the tolerance of {tolerance:.3g} mm",
    "mask_overlap": "masks share only {after:.0%} of the smaller one, so little or nothing was matched",
    "landmarks_mm": "mean landmark error, {after:.2f} mm, is over the tolerance of {tolerance:.3g} mm",
}

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Assessment:
    solution: Solution
    measured: Measurements
    quality: Quality
    radius: Volume | None
    uncertainty: UncertaintySummary
    verdict: Verdict


class Files(Protocol):
    """What is written and drawn on another thread, beside the other checks."""

    def write(self, measured: Measurements) -> None: ...

    def write_radius(self, radius: Volume | None, summary: UncertaintySummary) -> None: ...


def assess(
    solution: Solution,
    settings: QualitySettings,
    progress: Progress = silent,
    *,
    files: Files | None = None,
) -> Assessment:
    """Each concern is logged as a warning."""
    pair, result, copies = solution.pair, solution.result, solution.copies or DeviceCopies(solution.method.kernels)
    voxels, found = max(pair.fixed.array.size, pair.moving.array.size), _TURNED_OFF
    progress(0, "Assessing")
    # The reverse registration fills two cores by itself, whereas the uncertainty leaves one free.
    reverses_first = copies.kernels.device == "cpu" and cpu_kernels().threads <= 2
    reverse = _reverse_field(solution.reverse, portion(progress, 0, 0.6)) if reverses_first else None
    sampled = sample(result.field, pair, copies, is_linear=result.transform != "deformable")
    # The device's work stays on this thread, which has the caller's GPU and may call `progress`.
    with ThreadPoolExecutor(1) as beside:
        one_patient = solution.method.is_for_one_patient
        measuring = beside.submit(
            measure, result.field, pair, one_patient=one_patient, data_term=result.data_term, sampled=sampled
        )
        using = beside.submit(lambda: files.write(measuring.result()) if files else None)
        if free_host_bytes() < _SIDE_BY_SIDE_BYTES * voxels:
            using.result()
        if not reverses_first:
            reverse = _reverse_field(solution.reverse, portion(progress, 0, 0.6))
        if settings.uncertainty:
            found = estimate_uncertainty(
                replace(solution, copies=copies),
                reverse,
                lambda fraction, _: progress(0.6 + 0.4 * fraction, "Estimating the uncertainty"),
            )
        copies.clear()

        def summary() -> UncertaintySummary:
            using.result()
            made = summarised(found, solution, measuring.result())
            if files:
                files.write_radius(found.radius, made)
            return made

        summarising = beside.submit(summary)
        progress(1, "Assessing")
        quality = _quality(solution, measured := measuring.result(), reverse, settings)
        for concern in (*measured.concerns, *_concerns(quality["checks"], quality["structures"])):
            _log.warning("%s", concern)
        verdict = judged(solution, measured, quality, reverse, found.radius)
    return Assessment(solution, measured, quality, found.radius, summarising.result(), verdict)


def _reverse_field(reverse: Reverse | None, progress: Progress) -> DisplacementField | None:
    """A failure here costs only the check."""
    try:
        return reverse(lambda fraction, _: progress(fraction, "Checking inverse consistency")) if reverse else None
    except ChronoRegError as error:
        _log.warning("Inverse consistency was not measured, because the reverse registration failed. %s", error)
        return None


def _quality(
    solution: Solution, measured: Measurements, reverse: DisplacementField | None, settings: QualitySettings
) -> Quality:
    field, moving, errors = field_in_3d(solution.result.field), solution.pair.moving.grid, measured.errors
    unseen_mm = solution.held_out_mm if solution.saw_landmarks else errors.after_mm if errors else None
    before_mm = errors.summary()["before"] if errors else None
    voxel_mm = max(float(grid.spacing_mm[long_axes(grid)].max()) for grid in (field.grid, grid_in_3d(moving)))
    distance_mm = voxel_mm if settings.max_distance_mm is None else settings.max_distance_mm
    structures = [agreement(*pair, field) for pair in solution.pair.structures]
    both = [row for row in structures if row["fixed_ml"] and row["moving_ml"]]
    consistency = _consistency(measured.previews, field, reverse, distance_mm)
    match = measured.match
    checks = {
        "landmarks_mm": _check(before_mm, None if unseen_mm is None else float(unseen_mm.mean()), distance_mm),
        "dice": _worst(both, "dice", settings.min_dice, operator.neg),
        "surface_mm": _worst(both, "surface_mm", distance_mm),
        "volume_percent": _worst(both, "volume_percent", settings.max_volume_percent),
        "consistency_mm": _check(None, consistency["p95"] if consistency else None, distance_mm),
        "match": _check(match["after_init"], match["after"], measured.least_match, operator.neg),
        "mask_overlap": _check(None, match.get("mask_overlap"), _LEAST_MASK_OVERLAP, operator.neg),
        "folded_voxels": _check(0, measured.folding["folded_voxels"], settings.max_folded_voxels),
    }
    return Quality(checks=checks, structures=structures, consistency_mm=consistency)


def _check(
    before: float | None, after: float | None, tolerance: float | None, badness: Callable[[float], float] = abs
) -> Check:
    def status(value: float | None) -> str:
        if value is None or tolerance is None:
            return "not measured" if value is None else "no tolerance"
        return "passed" if badness(value) <= badness(tolerance) else "failed"

    return Check(before=before, after=after, tolerance=tolerance, status=status(after), status_before=status(before))


def _worst(
    structures: Sequence[dict[str, Any]], measure: str, tolerance: float | None, badness: Callable[[float], float] = abs
) -> Check:
    """A structure that the field has lost has no distance, and fails."""
    if not structures:
        return _check(None, None, tolerance) | {"structure": None}
    worst = max(structures, key=lambda row: np.inf if (value := row[measure]["after"]) is None else badness(value))
    check = _check(worst[measure]["before"], worst[measure]["after"], tolerance, badness) | {"structure": worst["name"]}
    return check | {"status": "failed"} if check["after"] is None else check


def _consistency(
    previews: Previews, field: DisplacementField, reverse: DisplacementField | None, tolerance_mm: float
) -> dict[str, float] | None:
    """Through the field, and back through one that was found by itself. The field's own inverse could not disagree."""
    tissue = np.flatnonzero(previews.inside & (previews.fixed > TISSUE) & np.isfinite(previews.after))
    if not (reverse and len(tissue)):
        return None
    # In the order of memory, they are looked up twice as fast.
    chosen = np.unravel_index(np.sort(np.random.default_rng(0).choice(tissue, _MOST_POINTS)), previews.grid.shape)
    points = previews.grid.to_world(np.transpose(chosen[::-1]))
    reverse, there = field_in_3d(reverse), _carried(field, points)
    misses = np.linalg.norm(_carried(reverse, there) - points, axis=1)
    # A point that comes back on a sliding surface's other side misses by the whole slide, however good both fields are.
    # Finding the surface takes a while, so it is sought only where it could decide the check.
    if np.percentile(misses, 95) > tolerance_mm:
        apart = misses > tolerance_mm
        apart[apart] = on_sliding_surface(field, points[apart]) | on_sliding_surface(reverse, there[apart])
        misses = misses if apart.all() else misses[~apart]
    return {
        "mean": float(misses.mean()),
        "p95": float(np.percentile(misses, 95)),
        "max": float(misses.max()),
        "sliding_share": 1 - len(misses) / len(points),
    }


def _carried(field: DisplacementField, points_mm: Doubles) -> Doubles:
    """As by `to_moving`, but in float32 and several times as fast."""
    inside = field.grid.contains(points_mm)[:, None]
    return np.where(inside, displaced(field, points_mm), apply_affine(field.initial_matrix, points_mm))


def _concerns(checks: dict[str, Check], structures: Sequence[dict[str, Any]]) -> Iterator[str]:
    for name, words in _WORDS.items():
        if checks[name]["status"] == "failed" and checks[name]["after"] is not None:
            remedy = " Check the overlays, and the landmarks' order and coordinates." if name == "landmarks_mm" else ""
            yield f"The {words.format(**checks[name])}.{remedy}"
    yield from filter(None, (cut_off(row["name"], row["beyond"]) for row in structures))
    alone = [row["name"] for row in structures if not (row["fixed_ml"] and row["moving_ml"])]
    if alone and all(any(row[side] for row in structures) for side in ("fixed_ml", "moving_ml")):
        yield f"These structures have no partner of the same name, and are not checked: {', '.join(alone)}."

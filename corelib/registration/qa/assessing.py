"""A registration's quality section, after AAPM TG-132: each measure before and after, against its tolerance."""

import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from corelib.geometry import DisplacementField, Grid
from corelib.geometry.field import field_in_3d
from corelib.geometry.grid import grid_in_3d
from corelib.geometry.regridding import long_axes
from corelib.geometry.structures import Structure
from corelib.quality.structures import agreement, cut_off
from corelib.registration.qa.measuring import Assessment
from corelib.settings.quality import QualitySettings

StructurePairs = Sequence[tuple[Structure | None, Structure | None]]
# Of the window: brighter than air, and darker than lung.
_TISSUE = 0.05
_MOST_POINTS = 50_000
_LEAST_MASK_OVERLAP = 0.5
_WORDS = {
    "dice": "Dice of {structure!r}, {after:.2f}, is under the tolerance of {tolerance:g}",
    "surface_mm": "mean surface distance of {structure!r}, {after:.2f} mm, is over the tolerance of {tolerance:.3g} mm",
    "volume_percent": "volume of {structure!r} differs by {after:+.1f} %, over the tolerance of {tolerance:g} %",
    "consistency_mm": "inverse consistency error, {after:.2f} mm, is over the tolerance of {tolerance:.3g} mm",
    "mask_overlap": "masks share only {after:.0%} of the smaller one, so little or nothing was matched",
    "landmarks_mm": "mean landmark error, {after:.2f} mm, is over the tolerance of {tolerance:.3g} mm",
}


@dataclass(frozen=True)
class Evidence:
    """What a field is held against. `reverse` was registered the other way. `landmark_mm` is of unseen points."""

    structures: StructurePairs = ()
    reverse: DisplacementField | None = None
    landmark_mm: float | None = None


def assured(
    assessment: Assessment, field: DisplacementField, moving: Grid, evidence: Evidence, settings: QualitySettings
) -> Assessment:
    """With `quality` among its measures, and a concern for each check that fails."""
    measures, field = assessment.measures, field_in_3d(field)
    voxel_mm = max(float(grid.spacing_mm[long_axes(grid)].max()) for grid in (field.grid, grid_in_3d(moving)))
    distance_mm = voxel_mm if settings.max_distance_mm is None else settings.max_distance_mm
    structures = [agreement(*pair, field) for pair in evidence.structures]
    both = [row for row in structures if row["fixed_ml"] and row["moving_ml"]]
    consistency = _consistency(assessment, field, evidence.reverse)
    match = measures["match"]
    checks = {
        "landmarks_mm": _check(measures.get("tre_mm", {}).get("before"), evidence.landmark_mm, distance_mm),
        "dice": _worst(both, "dice", settings.min_dice, operator.neg),
        "surface_mm": _worst(both, "surface_mm", distance_mm),
        "volume_percent": _worst(both, "volume_percent", settings.max_volume_percent),
        "consistency_mm": _check(None, consistency["p95"] if consistency else None, distance_mm),
        "match": _check(match["after_init"], match["after"], assessment.least_match, operator.neg),
        "mask_overlap": _check(None, match.get("mask_overlap"), _LEAST_MASK_OVERLAP, operator.neg),
        "folded_voxels": _check(0, measures["jacobian"]["folded_voxels"], settings.max_folded_voxels),
    }
    quality = {"checks": checks, "structures": structures, "consistency_mm": consistency}
    concerns = [*assessment.concerns, *_concerns(checks, structures)]
    return replace(assessment, measures={**measures, "quality": quality}, concerns=concerns)


def _check(
    before: float | None, after: float | None, tolerance: float | None, badness: Callable[[float], float] = abs
) -> dict[str, Any]:
    def status(value: float | None) -> str:
        if value is None or tolerance is None:
            return "not measured" if value is None else "no tolerance"
        return "passed" if badness(value) <= badness(tolerance) else "failed"

    values = {"before": before, "after": after, "tolerance": tolerance}
    return {**values, "status": status(after), "status_before": status(before)}


def _worst(
    structures: Sequence[dict[str, Any]], measure: str, tolerance: float | None, badness: Callable[[float], float] = abs
) -> dict[str, Any]:
    """A structure that the field has lost has no distance, and fails."""
    if not structures:
        return _check(None, None, tolerance) | {"structure": None}
    worst = max(structures, key=lambda row: np.inf if (value := row[measure]["after"]) is None else badness(value))
    check = _check(worst[measure]["before"], worst[measure]["after"], tolerance, badness) | {"structure": worst["name"]}
    return check | {"status": "failed"} if check["after"] is None else check


def _consistency(
    assessment: Assessment, field: DisplacementField, reverse: DisplacementField | None
) -> dict[str, float] | None:
    """Through the field, and back through one that was found by itself. The field's own inverse could not disagree."""
    previews = assessment.previews
    tissue = np.flatnonzero(previews.inside & (previews.fixed > _TISSUE) & np.isfinite(previews.after))
    if not (reverse and len(tissue)):
        return None
    # In the order of memory, they are looked up twice as fast.
    chosen = np.unravel_index(np.sort(np.random.default_rng(0).choice(tissue, _MOST_POINTS)), previews.grid.shape)
    points = previews.grid.to_world(np.transpose(chosen[::-1]))
    misses = np.linalg.norm(field_in_3d(reverse).to_moving(field.to_moving(points)) - points, axis=1)
    return {"mean": float(misses.mean()), "p95": float(np.percentile(misses, 95)), "max": float(misses.max())}


def _concerns(checks: dict[str, dict[str, Any]], structures: Sequence[dict[str, Any]]) -> Iterator[str]:
    for name, words in _WORDS.items():
        if checks[name]["status"] == "failed" and checks[name]["after"] is not None:
            remedy = " Check the overlays, and the landmarks' order and coordinates." if name == "landmarks_mm" else ""
            yield f"The {words.format(**checks[name])}.{remedy}"
    yield from filter(None, (cut_off(row["name"], row["beyond"]) for row in structures))
    alone = [row["name"] for row in structures if not (row["fixed_ml"] and row["moving_ml"])]
    if alone and all(any(row[side] for row in structures) for side in ("fixed_ml", "moving_ml")):
        yield f"These structures have no partner of the same name, and are not checked: {', '.join(alone)}."

"""From all that was measured to one verdict."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from corelib.geometry import DisplacementField, Volume
from corelib.geometry.field import displaced, field_in_3d, field_on
from corelib.geometry.grid import grid_in_3d
from corelib.geometry.regridding import long_axes
from corelib.geometry.sampling import values_at_points
from corelib.geometry.volume import adopt_volume, lowest_value
from corelib.preprocessing.intensities import mask_on
from corelib.registration.methods import Solution
from corelib.registration.pair import ImagePair
from corelib.registration.qa.causes import SAME_ORGAN, Causes
from corelib.registration.qa.findings import LOOK_ALIKE, Finding, grade_of
from corelib.registration.qa.matching import Fit, Windows
from corelib.registration.qa.measuring import TISSUE, Measurements, Previews
from corelib.results.measures import Quality
from corelib.results.verdict import CHECK, FAILED, GOOD, GRADES, Verdict

_FEWEST_WINDOWS = 8
# Parts of the tissue.
_LITTLE_SHARED, _HARDLY_SHARED, _MOST_SHARED, _BADLY_FOLDED = 0.35, 0.1, 0.8, 0.02
# The median logarithm of the largest stretch. Two people's brains need 0.3, and a breath of 7 cm 0.25.
_MOST_STRAIN, _MOST_STRAIN_BETWEEN_PEOPLE = 0.33, 0.5
# A window under this r does not match. Where the rest matches well or fairly, this share of them makes a place.
_UNMATCHED, _PLACES = 0.3, ((0.8, 0.45), (0.5, 0.75))
# Where the typical window has the first r, only this share of them may be under the second.
_CLOSE, _POOR, _MOST_POOR = 0.94, 0.6, 0.025
_MOST_UNMATCHED = 0.15
_AIR_BELOW_HU = -700
# In voxels. The reverse registration has errors of its own, so a round trip may miss by twice the tolerance.
_ROUND_TRIP, _ROUND_TRIP_BETWEEN_PEOPLE, _MOST_RADIUS = 2, 4, 2
# However coarse the voxels, a rival that lies the first apart counts. However fine, a radius under the second is fair.
_FINE_MM, _LEAST_RADIUS_MM = 3.0, 10.0
ANOTHER_PERSON = (
    "This may be another person's anatomy, as with an atlas: the images share their shapes, but not all their "
    "fine detail. Heavy noise, a great change and very unlike contrasts can look the same."
)
_CHECKS = {
    "landmarks_mm": "The landmarks are {after:.1f} mm off on average, over the tolerance of {tolerance:.3g} mm.",
    "surface_mm": "The surface of {structure!r} is {after:.1f} mm off, over the tolerance of {tolerance:.3g} mm.",
    "dice": "The Dice of {structure!r} is {after:.2f}, under the tolerance of {tolerance:g}.",
    "volume_percent": "The volume of {structure!r} differs by {after:+.1f} %, over the tolerance of {tolerance:g} %.",
    "mask_overlap": "The masks share only {after:.0%} of the smaller one, so little or nothing was matched.",
}


def judged(
    solution: Solution,
    measured: Measurements,
    quality: Quality,
    reverse: DisplacementField | None,
    radius: Volume | None,
) -> Verdict:
    """Each failed check of `quality` is a reason or a note, unless the result has failed anyway."""
    grids = [grid_in_3d(image.grid) for image in (solution.pair.fixed, solution.pair.moving)]
    voxel_mm = max(float(max(grid.spacing_mm[long_axes(grid)], default=0)) for grid in grids)
    field = field_in_3d(solution.result.field)
    own = Windows(_within_masks(measured.previews, solution.pair, field)).fit(field, measured.previews.after)
    if len(own.seen) < _FEWEST_WINDOWS or own.windows.axes.sum() < 2:
        findings = [Finding(CHECK, "The images, or their masks, hold too little to judge the result by.")]
    elif own.seen.sum() < _FEWEST_WINDOWS:
        findings = [Finding(FAILED, "Next to nothing of the fixed anatomy lands in the moving image. Check the start.")]
    else:
        tolerance_mm = quality["checks"]["landmarks_mm"]["tolerance"] or 0
        causes = Causes(solution, own, min(voxel_mm, _FINE_MM) if tolerance_mm == voxel_mm else tolerance_mm)
        findings = [
            *_of_match(solution, quality, own, causes),
            *_overlap(solution, own),
            *_folds(measured, quality, own),
        ]
        findings += _round_trip(quality, own, reverse, voxel_mm, one_person=causes.is_one_person)
        findings += _wide_radius(own, radius, voxel_mm)
    findings += _of_checks(quality)
    findings.sort(key=lambda finding: -GRADES.index(finding.grade))
    grade = findings[0].grade if findings else GOOD
    return Verdict(
        grade=grade,
        reasons=[finding.words for finding in findings if finding.grade != GOOD],
        # A note that excuses something would mislead beside a failure.
        notes=[finding.words for finding in findings if finding.grade == GOOD and grade != FAILED],
    )


def _within_masks(previews: Previews, pair: ImagePair, field: DisplacementField) -> Previews:
    """What the moving mask leaves out was not matched either. A fixed mask may reach beyond the moving image."""
    if not pair.moving_mask:
        return previews
    mask = adopt_volume(mask_on(pair.moving.grid, pair.moving_mask, "moving"), grid_in_3d(pair.moving.grid))
    kept = field_on(field, previews.grid).warp(mask, outside=float(pair.fixed_mask is not None), labels=False)
    return replace(previews, inside=previews.inside & (kept.array > 0.5))


def _of_match(solution: Solution, quality: Quality, own: Fit, causes: Causes) -> Iterator[Finding]:
    if cause := causes.finding():
        yield cause
        if cause.grade == FAILED:
            return
    if not solution.result.supported:
        yield Finding(CHECK, "The images could not support a deformation, so the result is only its start.")
    yield from _strain(own, one_person=causes.is_one_person)
    if not cause:
        yield from list(_unmatched_place(solution, own)) or _unmatched_part(solution, own)
    if not causes.is_one_person:
        yield Finding(GOOD, ANOTHER_PERSON)
    if (match := quality["checks"]["match"])["status"] == "failed" and not (cause and cause.grade == CHECK):
        yield Finding(
            GOOD,
            f"The match of {match['after']:.2f} fails its check. Noise, unlike contrasts and unlike anatomy lower it "
            "too, so it alone does not lower the verdict.",
        )


def _overlap(solution: Solution, own: Fit) -> Iterator[Finding]:
    """A small image may lie wholly within a large one. A mask says what is wanted, and so counts alone."""
    moving, lattice, share = own.windows.previews.moving, own.windows.grid, float(own.seen.mean())
    sizes = [float(grid.spacing_mm[long_axes(grid)].prod()) for grid in (lattice, moving.grid)]
    of_moving = own.seen.sum() * sizes[0] / max(np.count_nonzero(moving.array > TISSUE) * sizes[1], sizes[0])
    shared = share if solution.pair.fixed_mask else max(share, of_moving)
    if share < _MOST_SHARED:
        yield Finding(
            FAILED if shared < _HARDLY_SHARED else CHECK if shared < _LITTLE_SHARED else GOOD,
            f"Only {share:.0%} of the fixed anatomy lies in the moving image. Elsewhere the field is a guess.",
        )


def _folds(measured: Measurements, quality: Quality, own: Fit) -> Iterator[Finding]:
    if (check := quality["checks"]["folded_voxels"])["status"] != "failed":
        return
    grid, windows = grid_in_3d(measured.jacobian.grid), own.windows
    folded = np.flatnonzero((measured.jacobian.array <= 0) & ~measured.sliding_folds)
    some = folded[:: len(folded) // 20_000 + 1]
    points = grid.to_world(np.transpose(np.unravel_index(some, grid.shape)[::-1]))
    tissue = windows.fixed > TISSUE
    points = points[values_at_points(tissue[None], windows.previews.grid, points)[0] > 0.5]
    count = round(len(points) * len(folded) / len(some))
    if count <= (check["tolerance"] or 0):
        yield Finding(GOOD, f"The field folds in {len(folded):,} voxels, but {count or 'none'} in the tissue judged.")
        return
    middle = points[np.linalg.norm(points - np.median(points, axis=0), axis=1).argmin()]
    window = np.linalg.norm(windows.points_mm - middle, axis=1).argmin()
    yield Finding(
        FAILED if count > _BADLY_FOLDED * tissue.mean() * measured.jacobian.array.size else CHECK,
        f"The field folds in {len(folded):,} voxels, for example near {windows.place(window)}. No tissue moves like "
        "that, so it is wrong there.",
    )


def _strain(own: Fit, *, one_person: bool) -> Iterator[Finding]:
    if own.strain > (_MOST_STRAIN if one_person else _MOST_STRAIN_BETWEEN_PEOPLE):
        yield Finding(
            CHECK,
            f"The field stretches or squeezes half of the tissue by a factor of over {np.exp(own.strain):.1f}. It "
            "may be too supple, and match what does not belong together.",
        )


def _unmatched_place(solution: Solution, own: Fit) -> Iterator[Finding]:
    most = next((share for score, share in _PLACES if own.score > score), None)
    if not (most and own.is_one_contrast):
        return
    anatomy = own.shows_anatomy
    share, worst = own.windows.peak(anatomy & (own.r < _UNMATCHED))
    is_off = share > most
    # Ribs that lie on their neighbours match in part, and are too thin to fill a place. MR has too many artefacts.
    is_close = anatomy.any() and np.median(own.r[anatomy]) > _CLOSE
    if is_close and not is_off and lowest_value(solution.pair.fixed) < _AIR_BELOW_HU:
        poor = anatomy & (own.r < _POOR)
        is_off, worst = poor.sum() > _MOST_POOR * anatomy.sum(), own.windows.peak(poor)[1]
    words = f"Most of the anatomy matches, but not near {own.windows.place(worst)}."
    if is_off and solution.result.transform == "deformable":
        yield Finding(CHECK, f"{words} {LOOK_ALIKE}, or the anatomy has changed.")
    elif is_off:
        yield Finding(GOOD, f"{words} It has probably deformed or changed there.")


def _unmatched_part(solution: Solution, own: Fit) -> Iterator[Finding]:
    """Too large to stand out from the rest as a place does."""
    if own.unmatched_share > _MOST_UNMATCHED and solution.result.transform == "deformable":
        worst = own.windows.place(own.windows.peak(own.seen * own.deviations[0] * (1 - own.r**2))[1])
        yield Finding(
            CHECK,
            f"Part of the anatomy matches closely, but {own.unmatched_share:.0%} of its detail does not, as near "
            f"{worst}. The field is wrong there, or the images show different things.",
        )


def _of_checks(quality: Quality) -> Iterator[Finding]:
    for name, words in _CHECKS.items():
        if (check := quality["checks"][name])["status"] != "failed":
            continue
        if (value := check["after"]) is None:
            yield Finding(CHECK, f"The field has lost {check['structure']!r}.")
        elif name == "mask_overlap":
            yield Finding(FAILED if value < _HARDLY_SHARED else CHECK, words.format(**check))
        else:
            yield Finding(grade_of(value) if name.endswith("_mm") else CHECK, words.format(**check))


def _round_trip(
    quality: Quality, own: Fit, reverse: DisplacementField | None, voxel_mm: float, *, one_person: bool
) -> Iterator[Finding]:
    """The reverse may be the wrong one, so this fails only a weak match. The user's tolerance is kept strictly."""
    check = quality["checks"]["consistency_mm"]
    if not (reverse and check["status"] == "failed" and check["after"] and check["tolerance"] is not None):
        return
    voxels = _ROUND_TRIP if one_person else _ROUND_TRIP_BETWEEN_PEOPLE
    words = f"There and back, 5% of the tissue misses by over {check['after']:.1f} mm"
    if check["tolerance"] == voxel_mm and check["after"] <= voxels * voxel_mm:
        yield Finding(GOOD, f"{words}. That fails its check, but is little for the errors of two registrations.")
        return
    misses = np.linalg.norm(displaced(reverse, own.mapped_mm) - own.windows.points_mm, axis=1) * own.seen
    worst = own.windows.place(own.windows.peak(misses)[1])
    grade = CHECK if one_person or own.score > SAME_ORGAN else grade_of(misses[own.seen].mean())
    yield Finding(grade, f"{words}, most of all near {worst}. At least one of the two directions is wrong there.")


def _wide_radius(own: Fit, radius: Volume | None, voxel_mm: float) -> Iterator[Finding]:
    if radius is None:
        return
    grid, points = grid_in_3d(radius.grid), own.windows.points_mm[own.sampled]
    median_mm = np.median(values_at_points(radius.array.reshape(1, *grid.shape), grid, points))
    if median_mm > max(_MOST_RADIUS * voxel_mm, _LEAST_RADIUS_MM):
        yield Finding(CHECK, f"In half of the tissue, the uncertainty is over {median_mm:.0f} mm.")

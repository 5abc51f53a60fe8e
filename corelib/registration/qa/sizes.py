"""A wrong voxel size: the field may match perfectly, but it stretches what cannot stretch."""

import numpy as np

from corelib.geometry.arrays import Doubles
from corelib.geometry.field import displaced
from corelib.geometry.sampling import values_at_points
from corelib.registration.pair import ImagePair
from corelib.registration.qa.findings import Finding
from corelib.registration.qa.matching import Fit
from corelib.registration.qa.measuring import TISSUE
from corelib.registration.start_checks import nearest_values
from corelib.results.verdict import CHECK, FAILED

# Stretches are logarithms. Motion stretches some of the tissue, and a header at least three quarters of it.
_DOUBTFUL, _WRONG, _LEAST_OF_MOST = 0.065, 0.075, 0.035
# The least that a rough field does not owe to a deep breath, and that two people seldom differ by.
_GROSS = 0.18
# To either side, in windows' sigmas. Over a long way, the field's noise matters little.
_REACH = 4
# In Hounsfield units.
_AIR, _LUNG_BELOW = -1000, -400
# Parts of the tissue.
_LEAST_LUNG, _ONLY_LUNG = 0.01, 0.8
_FEWEST_RULERS = 8
_MOST_MASS = 0.08


def wrong_size(fit: Fit, pair: ImagePair, *, one_person: bool, is_handed: bool, is_rough: bool) -> Finding | None:
    """A pair that `is_handed` fits better than its mirror image, and so may be of one person.

    A rough field lets a breath drag the ribs along, so its stretch from head to foot counts only if it is gross.
    """
    windows, moving = fit.windows, fit.windows.previews.moving.grid
    points, directions = windows.points_mm[fit.sampled], windows.grid.direction.T[windows.axes]
    steps = _REACH * windows.sigma_mm * directions
    rulers = points[:, None] + np.array([-steps, 0 * steps, steps])[:, None]
    first, last = displaced(fit.field, rulers[::2])
    lengths = ((last - first) @ fit.pose[:3, :3] * steps).sum(axis=-1) / (2 * np.square(steps).sum(axis=1))
    stretches = np.log(lengths.clip(1e-3))

    in_tissue = values_at_points(windows.fixed[None], windows.previews.grid, rulers, outside=0.0)[0] > TISSUE
    usable = in_tissue.all(axis=0) & moving.contains(first) & moving.contains(last)
    is_lung = nearest_values(pair.fixed, rulers) < _LUNG_BELOW
    if has_lungs := is_lung.all(axis=0).mean() > _LEAST_LUNG:
        if is_lung[1].mean() > _ONLY_LUNG:
            return _more_lung(fit, pair, np.median(stretches, axis=0)) if one_person else None
        usable &= ~is_lung.any(axis=0)
    lower, medians, upper = np.transpose([
        np.percentile(along[kept], (25, 50, 75)) if kept.sum() >= _FEWEST_RULERS else np.zeros(3)
        for along, kept in zip(stretches.T, usable.T, strict=True)
    ])  # fmt: skip
    may_breathe = has_lungs & (abs(directions[:, 2]) > 0.7) & (abs(medians) < _GROSS)
    sure = abs(medians) * ((lower > _LEAST_OF_MOST) | (upper < -_LEAST_OF_MOST)) * ~(may_breathe & is_rough)
    if sure.max() < (_DOUBTFUL if one_person or is_handed else _GROSS):
        return None
    words = f"The field makes the anatomy{', lungs aside,' if has_lungs else ''} {_amounts(fit, medians)}."
    if is_rough:
        words = f"The images match better with the moving anatomy taken as {_amounts(fit, medians)}."
    if not (one_person or (is_handed and fit.is_one_contrast and sure.max() > _GROSS)):
        return Finding(CHECK, f"{words} Unless these are two people of such sizes, check the headers' voxel sizes.")
    other = ", or a breath has dragged the ribs along" if sure[~may_breathe].max(initial=0) < _DOUBTFUL else ""
    return Finding(FAILED if sure.max() > _WRONG else CHECK, f"{words} A header's voxel size is probably wrong{other}.")


def _more_lung(fit: Fit, pair: ImagePair, stretches: Doubles) -> Finding | None:
    """Lungs do stretch, but they thin out as they do, and the ribs hold their width."""
    fixed = nearest_values(pair.fixed, fit.windows.points_mm[fit.sampled])
    moving = nearest_values(pair.moving, fit.mapped_mm[fit.sampled])
    if not np.nanmedian(moving) < _LUNG_BELOW:
        return None
    before, after = (max(np.nanmean(values.clip(_AIR, 0)) - _AIR, 1) for values in (fixed, moving))
    volume = stretches.sum()
    mass = volume + np.log(after / before)
    if volume * mass < 0 or min(abs(volume), abs(mass)) < _MOST_MASS:
        return None
    width = stretches[abs(fit.windows.grid.direction[0, fit.windows.axes]).argmax()]
    return Finding(
        FAILED if abs(width) > _WRONG and abs(mass) > 2 * _MOST_MASS else CHECK,
        f"The field makes the lungs {_amounts(fit, stretches)}, and changes their mass by {np.expm1(mass):+.0%}, which "
        "breathing does not. Check the headers' voxel sizes.",
    )


def _amounts(fit: Fit, stretches: Doubles) -> str:
    names = ["xyz"[axis] for axis in abs(fit.windows.grid.direction[:, fit.windows.axes]).argmax(axis=0)]
    *others, last = (
        f"{abs(np.expm1(stretch)):.0%} {'longer' if stretch > 0 else 'shorter'} along {name}"
        for name, stretch in zip(names, stretches, strict=True)
        if abs(stretch) >= abs(stretches).max() / 2
    )
    return f"{', '.join(others)} and {last}" if others else last

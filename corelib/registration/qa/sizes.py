"""A wrong voxel size: the field may match perfectly, but it stretches what cannot stretch."""

import numpy as np

from corelib.geometry import Volume
from corelib.geometry.arrays import Doubles
from corelib.geometry.grid import grid_in_3d
from corelib.registration.pair import ImagePair
from corelib.registration.qa.findings import Finding
from corelib.registration.qa.matching import Fit
from corelib.results.verdict import CHECK, FAILED

# As logarithms. Motion stretches some of the tissue; a header stretches at least three quarters of it.
_DOUBTFUL, _WRONG, _LEAST_OF_MOST = 0.06, 0.08, 0.03
_BETWEEN_PEOPLE = 0.22
# In Hounsfield units.
_AIR, _LUNG_BELOW, _CT_LUNG_BELOW = -1000, -400, -600
_LEAST_LUNG, _LEAST_DENSE = 0.02, 0.25
_LEAST_MASS = 0.08
_REMEDY = "The voxel size in one image's header is probably wrong."


def wrong_size(fit: Fit, pair: ImagePair, *, one_person: bool) -> Finding | None:
    values = _nearest(pair.fixed, fit.windows.points_mm[fit.sampled])
    is_ct = (values < _CT_LUNG_BELOW).mean() > _LEAST_LUNG
    dense = ~(is_ct & (values < _LUNG_BELOW))
    if dense.mean() < _LEAST_DENSE:
        return _more_lung(fit, values, pair.moving) if one_person else None
    lower, medians, upper = np.percentile(_stretches(fit)[dense], (25, 50, 75), axis=0)
    stretch = abs(medians[(lower > _LEAST_OF_MOST) | (upper < -_LEAST_OF_MOST)]).max(initial=0)
    if stretch < (_DOUBTFUL if one_person else _BETWEEN_PEOPLE):
        return None
    words = (
        f"{'Apart from the lungs, the' if is_ct else 'The'} anatomy is {_amounts(fit, medians)} in the moving image."
    )
    if one_person:
        return Finding(FAILED if stretch > _WRONG else CHECK, f"{words} {_REMEDY}")
    return Finding(CHECK, f"{words} Unless these are two people of such sizes, check the voxel sizes in the headers.")


def _more_lung(fit: Fit, fixed: Doubles, moving: Volume) -> Finding | None:
    """Lungs do stretch, but they thin out as they do, and the ribs hold their width."""
    medians, others = np.median(_stretches(fit), axis=0), _nearest(moving, fit.mapped_mm[fit.sampled])
    if not np.nanmedian(others) < _LUNG_BELOW:
        return None
    densities = [max(np.nanmean(values.clip(_AIR, 0)) - _AIR, 1) for values in (fixed, others)]
    volume = medians.sum()
    mass = volume + np.log(densities[1] / densities[0])
    if volume * mass < 0 or min(abs(volume), abs(mass)) < _LEAST_MASS:
        return None
    width = medians[abs(fit.windows.grid.direction[0, fit.windows.axes]).argmax()]
    return Finding(
        FAILED if abs(width) > _WRONG and abs(mass) > 2 * _LEAST_MASS else CHECK,
        f"The lungs are {_amounts(fit, medians)} in the moving image, and their mass differs by {np.expm1(mass):+.0%}, "
        "which breathing does not explain. Check the voxel sizes in the headers.",
    )


def _stretches(fit: Fit) -> Doubles:
    return np.log(np.linalg.norm(fit.slopes, axis=1) + 1e-6)


def _amounts(fit: Fit, stretches: Doubles) -> str:
    names = ["xyz"[axis] for axis in abs(fit.windows.grid.direction[:, fit.windows.axes]).argmax(axis=0)]
    return " and ".join(
        f"{abs(np.expm1(stretch)):.0%} {'longer' if stretch > 0 else 'shorter'} along {name}"
        for name, stretch in zip(names, stretches, strict=True)
        if abs(stretch) >= abs(stretches).max() / 2
    )


def _nearest(volume: Volume, points_mm: Doubles) -> Doubles:
    grid = grid_in_3d(volume.grid)
    indices = grid.to_index(points_mm).round().astype(int).clip(0, np.array(grid.shape[::-1]) - 1)
    return volume.array.reshape(grid.shape)[*indices.T[::-1]].astype(float)

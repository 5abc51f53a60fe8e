"""What a model's images looked like, to tell when one is unlike them. It keeps no image, only their spread."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy import ndimage

from corelib.geometry.arrays import Doubles
from corelib.longitudinal.viewport import resized
from corelib.preprocessing.picture import Floats

_PERCENTILES = (2, 10, 25, 40, 55, 70, 85, 95, 99)
_BLOCKS = {2: 4, 3: 3}
_BLURS = (0.7, 1.5, 3)
# Each trait is taken to vary by at least this, and by this part of its own variance apart from the others.
_LEAST_SPREAD, _SHRINKAGE = 0.015, 0.1
_PARTS, _MOST_IMAGES = 10, 600
# The limit is so many times the distance that this percentage of unseen subjects' images stay within.
_MARGIN, _USUAL_PERCENT = 1.4, 98
_FEWEST_SUBJECTS = 5


def looks_of(views: Sequence[Floats], subjects: Sequence[str]) -> dict[str, Any] | None:
    """None where there are too few subjects to tell what is usual."""
    kept = np.unique(np.linspace(0, len(views) - 1, _MOST_IMAGES).astype(int))
    owners = np.unique(np.array(subjects)[kept], return_inverse=True)[1]
    if owners.max() + 1 < _FEWEST_SUBJECTS:
        return None
    traits, parts = np.array([_traits(views[number]) for number in kept]), owners % _PARTS
    distances = [_distances(_spread(traits[parts != part]), traits[parts == part]) for part in np.unique(parts)]
    limit = _MARGIN * max(float(np.percentile(np.concatenate(distances), _USUAL_PERCENT)), 1)
    return {name: values.tolist() for name, values in _spread(traits).items()} | {"limit": limit}


def strangeness(looks: Mapping[str, Any], view: Floats) -> float:
    """Above 1, the view is unlike those of the training."""
    return float(_distances(looks, _traits(view)[None])[0] / looks["limit"])


def _traits(view: Floats) -> Doubles:
    """Its histogram, colour, layout and sharpness."""
    grey, count = view.mean(0), _BLOCKS[view.ndim - 1]
    layout = resized(grey[None], [count] * grey.ndim, np.array(grey.shape) / count)
    blurred = [grey, *(ndimage.gaussian_filter(grey, blur) for blur in _BLURS)]
    detail = np.log(abs(np.diff(blurred, axis=0)).reshape(len(_BLURS), -1).mean(1) + 1e-3) / 4
    return np.concatenate(
        [np.percentile(grey, _PERCENTILES), view.reshape(len(view), -1).mean(1), layout.ravel(), detail]
    )


def _spread(traits: Doubles) -> dict[str, Doubles]:
    covariance = np.cov(traits.T, bias=True)
    covariance += np.diag(_SHRINKAGE * covariance.diagonal() + _LEAST_SPREAD**2)
    return {"mean": traits.mean(0), "precision": np.linalg.inv(covariance)}


def _distances(spread: Mapping[str, Any], traits: Doubles) -> Doubles:
    """Mahalanobis', as a root mean square."""
    away = traits - spread["mean"]
    return np.sqrt((away @ spread["precision"] * away).mean(1))

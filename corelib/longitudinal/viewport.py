"""The network's view: one shape, pixel size and range of intensities for images of any grid.

Stored models depend on all of this, so a change needs a new format version for them.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from corelib.errors import ChronoRegError
from corelib.geometry import Volume
from corelib.geometry.arrays import Doubles
from corelib.geometry.volume import adopt_volume
from corelib.preprocessing.intensities import intensity_window
from corelib.preprocessing.picture import Floats, Picture

LEAST_SEEN = 0.8
# The small backbone halves the image twice.
_MULTIPLE = 4
_LEAST_SIDE = 8
# A few large images must not shrink all the others.
_MOST_ABOVE_MEDIAN = 1.5
_UNLIKE = {"coverage": 1.1, "resolution": 1.5}
_BRIGHTEST = 4.0
_LIMITS = (-2.0, 6.0)


@dataclass(frozen=True)
class Viewport:
    """Upright and centred on the image. `usual_length` is the longest side of the usual image, in pixels.

    Without `pixel_mm`, each image is resized to fit. Without `window`, each is scaled by its own intensities.
    """

    shape: tuple[int, ...]
    channels: int
    usual_length: float
    pixel_mm: float | None = None
    window: tuple[float, float] | None = None

    def view(self, picture: Picture) -> Floats:
        """(channels, *shape), with dark at about 0 and the usual foreground at 1."""
        return self.view_and_window(picture)[0]

    def view_and_window(self, picture: Picture) -> tuple[Floats, tuple[float, float]]:
        values, inside = self._resized(picture)
        dark, bright = self.window or _window(values[:, inside])
        return ((values - dark) / (bright - dark)).clip(*_LIMITS).astype(np.float32), (dark, bright)

    def own_window(self, picture: Picture) -> tuple[float, float]:
        values, inside = self._resized(picture)
        return _window(values[:, inside])

    def steps(self, picture: Picture) -> Doubles:
        """The size of the picture's upright voxels, in the viewport's pixels."""
        if picture.dimensions != len(self.shape):
            raise ChronoRegError(f"It is {picture.dimensions}D, but the model's images are {len(self.shape)}D.")
        if self.pixel_mm is None:
            return picture.upright_spacing * (self.shape / picture.upright_extent).min()
        if picture.has_scale:
            return picture.upright_spacing / self.pixel_mm
        return picture.upright_spacing * self.usual_length / picture.upright_extent.max()

    def lengths(self, picture: Picture) -> Doubles:
        """The picture's sides, in the viewport's pixels."""
        return self.steps(picture) / picture.upright_spacing * picture.upright_extent

    def length_ratio(self, picture: Picture) -> float:
        """How many times as long as the usual image it appears."""
        return float(self.lengths(picture).max() / self.usual_length)

    def share_seen(self, picture: Picture) -> float:
        return float(np.minimum(self.shape / self.lengths(picture), 1).prod())

    def differences(self, first: Picture, second: Picture) -> list[str]:
        """Between two images of a subject, which a network could take for change."""
        ratios = {
            "coverage": self.lengths(first) / self.lengths(second),
            "resolution": self.steps(first).clip(1) / self.steps(second).clip(1),
        }
        return [name for name, ratio in ratios.items() if np.maximum(ratio, 1 / ratio).max() > _UNLIKE[name]]

    def returned(self, values: Floats, picture: Picture) -> Volume:
        """A value for each of the viewport's pixels, on the picture's grid. 0 beyond the viewport."""
        counts = picture.upright().shape[1:]
        return picture.as_stored(resized(values[None], counts, self.steps(picture))[0])

    def _resized(self, picture: Picture) -> tuple[Floats, NDArray[np.bool_]]:
        values, steps = measured(picture), self.steps(picture)
        if len(values) != self.channels:
            values = np.broadcast_to(values.mean(0), (self.channels, *values.shape[1:]))
        rim = [values.take([0, -1], axis).reshape(len(values), -1) for axis in range(1, values.ndim)]
        background = np.median(np.concatenate(rim, 1), 1).reshape(-1, *[1] * len(self.shape))
        halves = zip(self.shape, steps * values.shape[1:] / 2, strict=True)
        inside = np.zeros(self.shape, bool)
        inside[np.ix_(*(abs(_centres(side)) <= max(half, 0.5) for side, half in halves))] = True
        return resized(values - background, self.shape, 1 / steps) + background, inside


def viewport_for(extents: Sequence[Doubles], side: int, channels: int, *, true_sizes: bool) -> Viewport:
    """The viewport of about side ** dimensions pixels that holds images of these upright extents."""
    sizes = np.array(extents if true_sizes else [extent / extent.max() for extent in extents])
    usual = np.median(sizes, axis=0)
    covered = np.minimum(sizes.max(axis=0), _MOST_ABOVE_MEDIAN * usual)
    pixel = float(covered.prod() ** (1 / len(covered)) / side)
    shape = tuple(max(math.ceil(length / pixel / _MULTIPLE - 1e-6) * _MULTIPLE, _LEAST_SIDE) for length in covered)
    if true_sizes:
        return Viewport(shape, channels, float(usual.max() / pixel), pixel)
    return Viewport(shape, channels, float(usual.max() * (shape / usual).min()))


def viewport_from(record: Mapping[str, Any]) -> Viewport:
    return Viewport(
        **{**record, "shape": tuple(record["shape"]), "window": record["window"] and tuple(record["window"])}
    )


def mean_brightness(picture: Picture) -> float:
    return float(measured(picture).mean(dtype=float))


def measured(picture: Picture) -> Floats:
    """The upright channels, with what is unknown, and a CT scanner's padding, as dark as the image gets."""
    values = picture.upright().astype(np.float32)
    known = np.isfinite(values)
    if not known.any() or values.min(where=known, initial=np.inf) == values.max(where=known, initial=-np.inf):
        raise ChronoRegError("The image has one value everywhere, so there is nothing to compare.", "Check the file.")
    if len(values) == 1:
        window = intensity_window(adopt_volume(picture.channels[0], picture.grid), "given")
        known &= values >= (-np.inf if window.padded_below is None else window.padded_below)
        known &= values <= (window.padded_above or np.inf)
    if not known.all():
        values[~known] = np.percentile(values[known], 1)
    return values


def resized(values: Floats, counts: Sequence[int], steps: Doubles) -> Floats:
    """Channels on a lattice with the same centre, whose steps are in the old voxels. It is 0 beyond them.

    Not torch's resizing, which rounds the scale to whole pixels: between two grids, that would pass for growth.
    """
    for axis in sorted(range(len(counts)), key=lambda axis: -steps[axis]):
        old, step = values.shape[axis + 1], steps[axis]
        places = _centres(counts[axis])[:, None] * step
        nearest = places.clip(-(old - 1) / 2, (old - 1) / 2)
        weights = np.maximum(1 - abs(nearest - _centres(old)) / max(step, 1), 0)
        covered = ((old / 2 - abs(places)) / step + 0.5).clip(0, min(old / step, 1))
        weights *= covered / weights.sum(axis=1, keepdims=True)
        values = np.moveaxis(np.tensordot(weights.astype(np.float32), values, (1, axis + 1)), 0, axis + 1)
    return values


def _centres(count: int) -> Doubles:
    return np.arange(count) - (count - 1) / 2


def _window(values: NDArray[Any]) -> tuple[float, float]:
    """A median, so that a bright lesion does not dim the rest; extremes, so that a dark one always counts."""
    dark, brightest = np.percentile(values, [0.1, 99.9]).tolist()
    above = values[values > values.mean()]
    span = max(float(np.median(above)) - dark, (brightest - dark) / _BRIGHTEST) if above.size else 0
    return dark, dark + (span if span > 0 else 1.0)

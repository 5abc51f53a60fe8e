"""From a user's image and mask to a scan that can be matched."""

from dataclasses import dataclass

import numpy as np

from corelib.errors import ChronoRegError
from corelib.geometry.grid import Grid, grid_in_3d
from corelib.geometry.scan import Scan
from corelib.geometry.volume import Volume, adopt_volume, lowest_value, resampled

# CT scanners fill the corners beyond their field of view with -2000 or less; air is -1000.
_PADDING_AT_MOST = -1900
_NO_TISSUE_BELOW = -1500
_PADDING_GAP = 0.05
# Trained models depend on this scaling, so a change needs a new format version for them.
_WINDOW_PERCENTILES = (0.5, 99.5)
_SAMPLES = 100_000


@dataclass(frozen=True)
class Window:
    """The range of intensities that holds the anatomy, and the value, if any, below which there is no data."""

    low: float
    high: float
    padded_below: float | None


def intensity_window(volume: Volume, role: str) -> Window:
    """From percentiles, so that metal and padding do not set the range."""
    lowest = lowest_value(volume)
    for values in (_spread_sample(volume), volume.array):
        values = values[np.isfinite(values)]
        if values.size == 0 or values.min() == values.max():
            continue
        if lowest <= _PADDING_AT_MOST and (padded := _window_above_padding(values, lowest)):
            return padded
        low, high = np.percentile(values, _WINDOW_PERCENTILES).tolist()
        return Window(low, high, None) if high > low else Window(float(values.min()), float(values.max()), None)
    content = f"has the value {lowest:g} everywhere" if values.size else "holds nothing but NaN"
    raise ChronoRegError(f"The {role} image {content}, so there is nothing to register. Check the file.")


def _window_above_padding(values: np.ndarray, lowest: float) -> Window | None:
    """Padding may have several values, or have been resampled, but a gap parts it from what was measured."""
    measured, rest = values[values > _NO_TISSUE_BELOW], values[values <= _NO_TISSUE_BELOW]
    if not measured.size or np.median(np.append(rest, lowest)) > _PADDING_AT_MOST:
        return None
    low, high = np.percentile(measured, _WINDOW_PERCENTILES).tolist()
    has_gap = high > low and low - _NO_TISSUE_BELOW > _PADDING_GAP * (high - low)
    return Window(low, high, (low + _NO_TISSUE_BELOW) / 2) if has_gap else None


def prepared(volume: Volume, mask: Volume | None, role: str, *, raw: bool) -> Scan:
    """Intensities scaled to [0, 1], or with `raw` left as they are. Unknown voxels get the background's value."""
    grid, window = grid_in_3d(volume.grid), intensity_window(volume, role)
    voxels = volume.array.reshape(1, *grid.shape)
    intensities = voxels.astype(np.float32)
    unknown = None if window.padded_below is None else voxels < window.padded_below
    if voxels.dtype.kind == "f" and not (finite := np.isfinite(intensities)).all():
        unknown = ~finite if unknown is None else unknown | ~finite
    if unknown is not None:
        np.copyto(intensities, window.low, where=unknown)
    if not raw:
        np.clip(intensities, window.low, window.high, out=intensities)
        intensities -= window.low
        intensities *= 1 / (window.high - window.low)
    known = None if unknown is None else (~unknown).astype(np.float32)
    return Scan(grid, intensities, known, None if mask is None else mask_on(volume.grid, mask, role)[None])


def mask_on(grid: Grid, mask: Volume, role: str) -> np.typing.NDArray[np.float32]:
    """1 where the mask is positive, as a 3D array on `grid`. The mask may have a grid of its own."""
    if mask.grid.ndim != grid.ndim:
        raise ChronoRegError(f"The {role} mask is {mask.grid.ndim}D, but the {role} image is {grid.ndim}D.")
    inside = adopt_volume((mask.array > 0).astype(np.float32), grid_in_3d(mask.grid))
    if not inside.array.any():
        raise ChronoRegError(f"The {role} mask is empty. It must be positive where the images are to be matched.")
    if mask.grid == grid:
        return inside.array
    region = resampled(inside, grid_in_3d(grid), outside=0.0).array >= 0.5
    if not region.any():
        raise ChronoRegError(f"The {role} mask lies outside the {role} image. Check that it was drawn on that image.")
    return region.astype(np.float32)


def _spread_sample(volume: Volume) -> np.typing.NDArray[np.float32]:
    """Voxels on a lattice that is symmetric about the centre, so that flipping the image changes nothing."""
    stride = max((volume.array.size / _SAMPLES) ** (1 / volume.grid.ndim), 1)
    halves = [np.arange(0, side / 2, stride).astype(int) for side in volume.grid.shape]
    lines = [np.union1d(half, side - 1 - half) for half, side in zip(halves, volume.grid.shape, strict=True)]
    return volume.array[np.ix_(*lines)]

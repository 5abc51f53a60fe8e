"""From a user's image and mask to a scan that can be matched."""

from dataclasses import dataclass, replace

import numpy as np

from corelib.errors import ChronoRegError
from corelib.geometry.grid import Grid, grid_in_3d
from corelib.geometry.volume import Volume, adopt_volume, lowest_value, resampled
from corelib.kernels import Kernels, cpu_kernels
from corelib.preprocessing.prepared_image import PreparedImage

# CT scanners fill the corners beyond their field of view with -2000 or less; air is -1000.
_PADDING_AT_MOST = -1900
_NO_TISSUE_BELOW = -1500
_PADDING_GAP = 0.05
# Trained models depend on this scaling, so a change needs a new format version for them.
_WINDOW_PERCENTILES = (0.5, 99.5)
_SAMPLES = 100_000
_WRAPPED_FROM, _WRAPPED_GAP, _FEWEST_GREYS = 60_000, 40_000.0, 20
# In Hounsfield units.
_AIR_BELOW, _FAT_BELOW, _SOFT_BELOW, _METAL_ABOVE = -700.0, -30.0, 300.0, 2500.0
_MOST_METAL, _METAL_GAP = 0.1, 3


@dataclass(frozen=True)
class Window:
    """The range of intensities that holds the anatomy, and the values, if any, beyond which there is no data."""

    low: float
    high: float
    padded_below: float | None
    padded_above: float | None = None


def intensity_window(volume: Volume, role: str) -> Window:
    """From percentiles, so that metal and padding do not set the range."""
    lowest = lowest_value(volume)
    for values in (_spread_sample(volume), volume.array):
        values = values[np.isfinite(values)]
        if values.size == 0 or values.min() == values.max():
            continue
        padded_above = _wrapped_padding(values)
        values = values if padded_above is None else values[values < padded_above]
        if not (lowest <= _PADDING_AT_MOST and (window := _window_above_padding(values, lowest))):
            low, high = np.percentile(values, _WINDOW_PERCENTILES).tolist()
            window = Window(low, high, None) if high > low else Window(float(values.min()), float(values.max()), None)
        return replace(window, high=_high_without_metal(volume, values, window), padded_above=padded_above)
    content = f"has the value {lowest:g} everywhere" if values.size else "holds nothing but NaN"
    raise ChronoRegError(f"The {role} image {content}, so there is nothing to register.", "Check the file.")


def _wrapped_padding(values: np.ndarray) -> float | None:
    """A negative padding that was read as unsigned lies near 2^16, far above a varied rest."""
    top = float(values.max())
    if top < _WRAPPED_FROM:
        return None
    rest, is_high = values[values < _WRAPPED_GAP], values >= _WRAPPED_GAP
    is_apart = np.count_nonzero(values >= _WRAPPED_FROM) > 0.9 * np.count_nonzero(is_high)
    return _WRAPPED_GAP if top < 2**16 and is_apart and len(np.unique(rest)) > _FEWEST_GREYS else None


def _high_without_metal(volume: Volume, values: np.ndarray, window: Window) -> float:
    """The top of the window, unless a few voxels far above the anatomy have set it."""
    low, high = window.low, window.high
    values = values[values >= low]
    is_ct = low < _AIR_BELOW and high > _METAL_ABOVE and np.percentile(values[values > _AIR_BELOW], 25) < _SOFT_BELOW
    # A CT may be cropped to tissue. It then takes more to tell it from other images.
    if _AIR_BELOW <= low < _FAT_BELOW and high > _METAL_GAP * _METAL_ABOVE:
        most = float(np.quantile(values, 1 - _MOST_METAL))
        is_ct = most < _METAL_ABOVE / 2 and _has_structure(volume, low, most)
    if is_ct:
        return max(float(np.percentile(values[values < _METAL_ABOVE], _WINDOW_PERCENTILES[1])), _SOFT_BELOW)
    # Without Hounsfield units, it takes a wide gap, and a rest that is not just noise round a small object.
    rest = values[values < (low + high) / 2]
    if len(rest) < (1 - _MOST_METAL) * len(values):
        return high
    top = float(np.percentile(rest, _WINDOW_PERCENTILES[1]))
    if not (0 < _METAL_GAP * (top - low) < high - low and _has_structure(volume, low, top)):
        return high
    # The metal's blurred rim has about as many voxels as its core.
    below_rim = float(np.percentile(rest, _WINDOW_PERCENTILES[1] * len(rest) / len(values)))
    return below_rim if below_rim > low else top


def _has_structure(volume: Volume, low: float, high: float) -> bool:
    """Whether voxels in that range are like those a few columns on."""
    rows = volume.array.reshape(-1, volume.grid.shape[-1])[:: volume.array.size // (10 * _SAMPLES) + 1]
    pairs = np.stack([rows[:, :-3], rows[:, 3:]]).reshape(2, -1).astype(np.float32)
    first, second = pairs[:, ((low <= pairs) & (pairs <= high)).all(axis=0)]
    return len(first) > _FEWEST_GREYS and bool((first - second).var() < 0.6 * first.var())


def _window_above_padding(values: np.ndarray, lowest: float) -> Window | None:
    """Padding may have several values, or have been resampled, but a gap parts it from what was measured."""
    measured, rest = values[values > _NO_TISSUE_BELOW], values[values <= _NO_TISSUE_BELOW]
    if not measured.size or np.median(np.append(rest, lowest)) > _PADDING_AT_MOST:
        return None
    low, high = np.percentile(measured, _WINDOW_PERCENTILES).tolist()
    # Where the values may be Hounsfield units, metal does not count.
    top = min(high, _METAL_ABOVE) if np.quantile(measured, 1 - _MOST_METAL) < _METAL_ABOVE else high
    has_gap = high > low and low - _NO_TISSUE_BELOW > _PADDING_GAP * (top - low)
    return Window(low, high, (low + _NO_TISSUE_BELOW) / 2) if has_gap else None


def prepared(
    volume: Volume, mask: Volume | None, role: str, *, raw: bool, kernels: Kernels | None = None
) -> PreparedImage:
    """Intensities scaled to [0, 1], or with `raw` left as they are. Unknown voxels get the background's value."""
    grid, window, kernels = grid_in_3d(volume.grid), intensity_window(volume, role), kernels or cpu_kernels()
    intensities = kernels.copy_of(volume.array.reshape(1, *grid.shape))
    unknown = None if window.padded_below is None else intensities < window.padded_below
    if window.padded_above is not None:
        above = intensities > window.padded_above
        unknown = above if unknown is None else unknown | above
    if volume.array.dtype.kind == "f" and not (finite := kernels.xp.isfinite(intensities)).all():
        unknown = ~finite if unknown is None else unknown | ~finite
    if unknown is not None:
        kernels.xp.copyto(intensities, np.float32(window.low), where=unknown)
    if not raw:
        kernels.rescale(intensities, window.low, window.high)
    known = None if unknown is None else (~unknown).astype(np.float32)
    region = None if mask is None else kernels.upload(mask_on(volume.grid, mask, role)[None])
    return PreparedImage(grid, intensities, known, region)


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
        raise ChronoRegError(
            f"The {role} mask lies outside the {role} image.", "Check that it was drawn on that image."
        )
    return region.astype(np.float32)


def _spread_sample(volume: Volume) -> np.typing.NDArray[np.float32]:
    """Voxels on a lattice that is symmetric about the centre, so that flipping the image changes nothing."""
    stride = max((volume.array.size / _SAMPLES) ** (1 / volume.grid.ndim), 1)
    halves = [np.arange(0, side / 2, stride).astype(int) for side in volume.grid.shape]
    lines = [np.union1d(half, side - 1 - half) for half, side in zip(halves, volume.grid.shape, strict=True)]
    return volume.array[np.ix_(*lines)]

"""Places of any shape where the visits differ beyond chance: in their intensities, or in local volume."""

import numpy as np
import scipy

from corelib.geometry import Grid
from corelib.geometry.regridding import long_axes
from corelib.tracking.aligning import Alignment
from corelib.tracking.changes import KINDS
from corelib.tracking.evening import Compared
from corelib.tracking.stacks import Box, Marks, Singles, blurred, middle, spread, widely_blurred

NEW, GONE, GROWN, SHRUNK = range(1, len(KINDS) + 1)
# Of the grid's longest side.
_SMOOTHING, _NEIGHBOURHOOD, _RIM = 0.005, 0.045, 0.012
# In standard deviations: what a spot must reach, and where it ends.
_PEAK, _EDGE = 6.0, 3.0
# Of the window, for a CT and for other images.
_LEAST_CONTRAST = {True: 0.015, False: 0.05}
_LEAST_SWELLING, _SWELLING_PEAK = np.log(1.3), 8.0


def intensity_spots(alignment: Alignment, compared: Compared) -> tuple[np.ndarray, Singles]:
    """A map of what is new or gone, and how far each voxel stands out."""
    grid, searched = alignment.halfway.grid, _searched(alignment, compared)
    size_mm = grid.extent_mm[long_axes(grid)].max()
    difference = blurred(compared.difference, grid, _SMOOTHING * size_mm)
    scores = _standardised(difference / np.sqrt(blurred(compared.variance, grid, _SMOOTHING * size_mm)), searched, grid)
    labels, least = np.zeros(grid.shape, np.uint8), _LEAST_CONTRAST[alignment.visits[0].is_calibrated]
    for sign in (1, -1):
        signed = sign * scores[0]
        for box, inside in _clusters(signed > _EDGE, (signed > _PEAK) & (sign * difference[0] > least)):
            around = scipy.ndimage.binary_dilation(inside, iterations=2) & ~inside
            mean = compared.mean[0][box]
            # The visit in which it stands out from its surroundings is the one that has it.
            labels[box][inside] = NEW if sign * (mean[inside].mean() - middle(mean[around])) > 0 else GONE
    return labels, abs(scores[0])


def volume_spots(alignment: Alignment, compared: Compared) -> tuple[np.ndarray, Singles]:
    """A map of what has grown or shrunk against its surroundings, and how far each voxel stands out."""
    grid, searched = alignment.halfway.grid, _searched(alignment, compared)
    size_mm, log_growth = grid.extent_mm[long_axes(grid)].max(), alignment.halfway.log_growth()
    log_growth = blurred(log_growth, grid, 2 * _SMOOTHING * size_mm)
    swelling = log_growth - widely_blurred(log_growth, grid, 2 * _NEIGHBOURHOOD * size_mm)
    scores, labels = _standardised(swelling, searched, grid)[0], np.zeros(grid.shape, np.uint8)
    for sign, label in ((1, GROWN), (-1, SHRUNK)):
        signed = np.minimum(sign * swelling[0], sign * log_growth[0])
        edges = (signed > _LEAST_SWELLING / 2) & (sign * scores > _EDGE)
        for box, inside in _clusters(edges, (signed > _LEAST_SWELLING) & (sign * scores > _SWELLING_PEAK)):
            labels[box][inside] = label
    return labels, abs(scores)


def _searched(alignment: Alignment, compared: Compared) -> Marks:
    """The body's surface is left out: skin moves, and masks differ."""
    grid = alignment.halfway.grid
    return blurred(alignment.body & compared.seen, grid, _RIM * grid.extent_mm[long_axes(grid)].max()) > 0.93


def _standardised(values: Singles, searched: Marks, grid: Grid) -> Singles:
    """Over their spread, which is taken to be larger where the whole neighbourhood is restless."""
    scores = values * searched / np.float32(max(spread(values[searched][::5]), 1e-3))
    sigma_mm = _NEIGHBOURHOOD * grid.extent_mm[long_axes(grid)].max()
    calm = searched & (abs(scores) < 2 * _PEAK)
    local = widely_blurred(np.minimum(scores * scores, _EDGE**2) * calm, grid, sigma_mm)
    return scores / np.sqrt(np.maximum(local / (widely_blurred(calm, grid, sigma_mm) + 1e-3), 1))


def _clusters(marks: Marks, seeds: Marks) -> list[tuple[Box, Marks]]:
    """The connected marks that hold a seed, each in a box with a margin."""
    if not (seeds := seeds & marks).any():
        return []
    numbers = scipy.ndimage.label(marks)[0]
    boxes, found = scipy.ndimage.find_objects(numbers), []
    for number in np.unique(numbers[seeds]):
        box = tuple(slice(max(part.start - 3, 0), part.stop + 3) for part in boxes[number - 1])
        found.append((box, numbers[box] == number))
    return found

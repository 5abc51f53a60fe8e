"""Between closed contours, in (x, y) indices, and a slice's coverage. A contour within another is a hole."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from corelib.geometry.arrays import Doubles

_LINES_PER_ROW = 4


def filled(contours: Sequence[Doubles], shape: tuple[int, ...]) -> NDArray[np.float32]:
    """The part of each pixel that is inside: exact along x, and sampled on a few lines along y."""
    starts = np.concatenate(contours)
    ends = np.concatenate([np.roll(contour, -1, axis=0) for contour in contours])
    heights = [(points[:, 1] + 0.5) * _LINES_PER_ROW - 0.5 for points in (starts, ends)]
    first, last = np.ceil(np.sort(heights, axis=0)).clip(0, shape[0] * _LINES_PER_ROW).astype(int)
    counts = last - first
    edges = np.repeat(np.arange(len(starts)), counts)
    lines = np.arange(len(edges)) - np.repeat(counts.cumsum() - counts - first, counts)
    along = (lines - heights[0][edges]) / (heights[1] - heights[0])[edges]
    crossings = (starts[edges, 0] + along * (ends - starts)[edges, 0] + 0.5).clip(0, shape[1])
    # Every line is crossed an even number of times, so in this order they enter and leave by turns.
    order = np.lexsort((crossings, lines))
    rows, crossings, signs = lines[order] // _LINES_PER_ROW, crossings[order], 1 - 2 * (np.arange(len(order)) % 2)
    steps, columns = np.zeros((shape[0], shape[1] + 2)), crossings.astype(int)
    np.add.at(steps, (rows, columns), signs * (1 - crossings + columns))
    np.add.at(steps, (rows, columns + 1), signs * (crossings - columns))
    return (steps.cumsum(axis=1)[:, :-2] / _LINES_PER_ROW).round(5).clip(0, 1).astype(np.float32)


def traced(coverage: NDArray[np.float32]) -> list[Doubles]:
    """Where the coverage is a half. The last point does not repeat the first."""
    from contourpy import contour_generator

    lines = contour_generator(z=np.pad(coverage, 1), line_type="Separate").lines(0.5 - 1e-4)
    return [np.asarray(line)[:-1] - 1 for line in lines if len(line) > 3]

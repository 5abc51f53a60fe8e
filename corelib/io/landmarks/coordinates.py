"""From the numbers in a landmark file to LPS millimetres."""

import logging
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from corelib.errors import ChronoRegError
from corelib.geometry import Grid
from corelib.geometry.arrays import Doubles
from corelib.settings.inputs import LANDMARK_COORDINATES

_OPTION = "--landmark-coordinates (coordinates in Python)"

_log = logging.getLogger(__name__)


class UnknownCoordinatesError(ChronoRegError):
    pass


@dataclass(frozen=True)
class StoredPoints:
    """`meanings` are the coordinates that the file allows: one if it says, more if it does not."""

    numbers: Doubles
    labels: list[str] | None
    meanings: tuple[str, ...] = tuple(LANDMARK_COORDINATES)


def world_points(path: Path, stored: StoredPoints, coordinates: str | None, grid: Grid | None) -> Doubles:
    numbers = stored.numbers if grid is None else _in_dimensions_of(grid, stored)
    if len(stored.meanings) == 1:
        return _converted(numbers, stored.meanings[0], grid)
    if coordinates is not None:
        if coordinates not in stored.meanings:
            raise ChronoRegError(
                f"Its header rules out '{coordinates}'.", f"Set {_OPTION} to {_listed(stored.meanings)}."
            )
        return _converted(numbers, coordinates, grid)
    meanings = stored.meanings if grid is None else _fitting(numbers, stored.meanings, grid)
    if len(meanings) > 1:
        raise UnknownCoordinatesError(
            "It does not say what its numbers mean.", f"Set {_OPTION} to {_listed(meanings)}."
        )
    _log.info("%s: read as %s, since only that puts its points in the image.", path, LANDMARK_COORDINATES[meanings[0]])
    return _converted(numbers, meanings[0], grid)


def _listed(meanings: tuple[str, ...]) -> str:
    return " or ".join(f"{name} ({LANDMARK_COORDINATES[name]})" for name in meanings)


def _in_dimensions_of(grid: Grid, stored: StoredPoints) -> Doubles:
    numbers = stored.numbers
    if numbers.shape[1] == 3 and grid.ndim == 2 and np.ptp(numbers[:, 2]) < 1e-3:
        return numbers[:, :2]
    if numbers.shape[1] != grid.ndim:
        raise ChronoRegError(f"Its points have {numbers.shape[1]} coordinates, but the image is {grid.ndim}D.")
    return numbers


def _converted(numbers: Doubles, meaning: str, grid: Grid | None) -> Doubles:
    if meaning == "lps":
        return numbers
    if meaning == "ras":
        return numbers * [-1, -1, 1][: numbers.shape[1]]
    if grid is None:
        raise ChronoRegError(f"It holds {LANDMARK_COORDINATES[meaning]}, so the image's grid is needed: pass grid.")
    return grid.to_world({"index0": numbers, "index1": numbers - 1, "image-mm": numbers / grid.spacing_mm}[meaning])


def _fitting(numbers: Doubles, meanings: tuple[str, ...], grid: Grid) -> tuple[str, ...]:
    """The one reading that puts the points in the image; where there is any doubt, all that might."""
    points = {meaning: _converted(numbers, meaning, grid) for meaning in meanings}
    inside = {meaning: grid.contains(points[meaning]).mean() for meaning in meanings}
    best = max(meanings, key=inside.__getitem__)
    if inside[best] < 0.5:
        return meanings
    rivals = (
        name for name in meanings if inside[name] > inside[best] / 2 and not np.allclose(points[name], points[best])
    )
    return (best, *rivals)

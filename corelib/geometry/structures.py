"""Named regions of a patient. They may overlap."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from corelib.errors import ChronoRegError
from corelib.geometry.arrays import Doubles
from corelib.geometry.field import DisplacementField
from corelib.geometry.grid import Grid, box_round, corners_mm
from corelib.geometry.volume import Volume, adopt_volume, occupied_corners_mm, resampled, volume_in_3d

_MOST_LABELS = 1000
_COLOURS = ((230, 75, 53), (77, 187, 213), (0, 160, 135), (243, 155, 127), (132, 145, 180), (240, 200, 60))


@dataclass(frozen=True, kw_only=True)
class Structure:
    """`coverage` is the part of each voxel that it fills, on a 3D box round it; None where it has no volume.

    `points_mm` are its points of interest. `notes` are what its file format keeps beside name and colour.
    """

    name: str
    number: int
    colour: tuple[float, ...]
    coverage: Volume | None
    points_mm: Doubles | None = None
    notes: Mapping[str, str] = field(default_factory=dict)

    @property
    def millilitres(self) -> float:
        if not self.coverage:
            return 0.0
        return (
            float(self.coverage.array.sum(dtype=float) * abs(np.linalg.det(self.coverage.grid.index_to_world))) / 1000
        )

    def on(self, grid: Grid) -> NDArray[np.float32]:
        """Its coverage of any 3D grid."""
        values = np.zeros(grid.shape, np.float32)
        if self.coverage:
            box, part = box_round(grid, corners_mm(self.coverage.grid), 0)
            values[box] = resampled(self.coverage, part, outside=0.0).array
        return values


def usual_colour(number: int) -> tuple[float, ...]:
    return tuple(part / 255 for part in _COLOURS[(number - 1) % len(_COLOURS)])


def boxed(values: NDArray[Any], grid: Grid) -> Volume | None:
    """A coverage, cut to its box with a rim of zeros where the grid has room. None where it is empty."""
    whole = adopt_volume(values, grid)
    if not values.max(initial=0) > 0:
        return None
    box, part = box_round(grid, occupied_corners_mm(whole), grid.spacing_mm.max())
    return adopt_volume(np.array(values[box], np.float32), part)


def is_label_map(volume: Volume) -> bool:
    """Whole numbers from 0 up, in patches: most labelled voxels have a neighbour's value."""
    values = volume.array[tuple(slice(None, None, max(side // 128, 1)) for side in volume.grid.shape[:-1])]
    if not (values.min() >= 0 and (values.dtype.kind != "f" or (values == values.round()).all())):
        return False
    labelled = values[..., 1:] > values.min()
    alike = (values[..., 1:] == values[..., :-1])[labelled]
    kinds = len(np.unique(values))
    return bool(kinds <= 3 or (kinds <= _MOST_LABELS and alike.mean() > 0.6))


def from_labels(labels: Volume) -> Iterator[Structure]:
    """One for each label, named by its number."""
    labels = volume_in_3d(labels)
    values = labels.array
    numbers = np.unique(values[values != 0])
    if len(numbers) > _MOST_LABELS or (numbers < 0).any() or (numbers != numbers.round()).any():
        raise ChronoRegError(f"It is not a label map, which has up to {_MOST_LABELS} whole values from 0 up.")
    for number in map(int, numbers):
        coverage = boxed(values == number, labels.grid)
        yield Structure(name=str(number), number=number, colour=usual_colour(number), coverage=coverage)


def label_layers(structures: Sequence[Structure], grid: Grid) -> tuple[list[NDArray[Any]], list[int]]:
    """As few label maps as hold the structures without overlap, and the layer of each."""
    dtype = np.min_scalar_type(max((own.number for own in structures), default=1))
    layers, places = [np.zeros(grid.shape, dtype)], []
    for structure in structures:
        inside = structure.on(grid) >= 0.5
        place = next((place for place, layer in enumerate(layers) if not layer[inside].any()), len(layers))
        layers += [np.zeros(grid.shape, dtype)] * (place == len(layers))
        layers[place][inside] = structure.number
        places.append(place)
    return layers, places


def pulled(structure: Structure, through: DisplacementField) -> Volume | None:
    """Its coverage on the field's grid."""
    if not structure.coverage:
        return None
    return boxed(through.warp(structure.coverage, outside=0.0).array, through.grid)

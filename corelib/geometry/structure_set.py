"""The structures of one image, by name."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from corelib.errors import ChronoRegError
from corelib.geometry.grid import Grid, grid_in_3d
from corelib.geometry.structures import Structure, boxed, from_labels, label_layers, usual_colour
from corelib.geometry.volume import ImageLike, Volume, volume_from, volume_in_3d
from corelib.lazy import handed_down
from corelib.settings.checking import check, checked


class Structures(Mapping[str, Volume]):
    """Named regions of an image, which may overlap. `structures["GTV"]` is a mask on that image's `grid`.

    They are made of masks by name, or of a label map, whose labels become the names; `corelib.read_structures`
    reads a file. Contours are kept finer than the voxels, and a mask of floats gives the part of each voxel.

        structures = corelib.Structures({"GTV": "gtv.nii.gz", "Cord": cord_mask})
    """

    _members: dict[str, Structure]
    _grid: Grid

    @checked
    def __init__(self, masks: Mapping[str, ImageLike] | ImageLike) -> None:
        if not isinstance(masks, Mapping):
            labels = volume_from(masks, "masks")
            try:
                _fill(self, list(from_labels(labels)), labels.grid)
            except ChronoRegError as error:
                raise error.about("masks") from error
            return
        if not masks:
            raise ChronoRegError("masks is empty.", "Give a mask for each structure's name.")
        members, grids = [], []
        for number, (name, given) in enumerate(masks.items(), 1):
            mask = volume_from(given, f"masks[{name!r}]")
            if not mask.array.min() >= 0:
                raise ChronoRegError(f"masks[{name!r}] has negative or unknown values, so it is no mask.")
            coverage = boxed(np.minimum(volume_in_3d(mask).array, 1), grid_in_3d(mask.grid))
            members.append(Structure(name=name, number=number, colour=usual_colour(number), coverage=coverage))
            grids.append(mask.grid)
        _fill(self, members, grids[0])

    # By identity, as volumes are.
    __eq__, __hash__ = object.__eq__, object.__hash__

    def __getitem__(self, name: str) -> Volume:
        if name not in self:
            raise KeyError(f"There is no structure {name!r}. There are {', '.join(self)}.")
        (labels,), _ = label_layers([self._members[name]], grid_in_3d(self.grid))
        return Volume((labels > 0).reshape(self.grid.shape), self.grid)

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and name in self._members

    def __iter__(self) -> Iterator[str]:
        return iter(self._members)

    def __len__(self) -> int:
        return len(self._members)

    def __repr__(self) -> str:
        return f"Structures({', '.join(f'{name}: {size:.1f} ml' for name, size in self.volumes_ml.items())})"

    @property
    def grid(self) -> Grid:
        return self._grid

    @property
    def volumes_ml(self) -> dict[str, float]:
        return {name: structure.millilitres for name, structure in self._members.items()}

    def select(self, *names: str) -> Structures:
        """Only these."""
        check("names", names, Sequence[str])
        if (unknown := [name for name in names if name not in self]) or not names:
            cause = f"There is no structure {unknown[0]!r}." if unknown else "No structure was named."
            raise ChronoRegError(cause, f"Choose from {', '.join(self)}.")
        chosen = adopt_structures([self._members[name] for name in dict.fromkeys(names)], self.grid)
        handed_down("remember_part")(chosen, self)
        return chosen


def adopt_structures(members: Sequence[Structure], grid: Grid) -> Structures:
    structures = object.__new__(Structures)
    _fill(structures, members, grid)
    return structures


def members_of(structures: Structures) -> list[Structure]:
    return list(structures._members.values())


def _fill(structures: Structures, members: Sequence[Structure], grid: Grid) -> None:
    """A structure set may use a name twice. None must get lost for that."""
    structures._members, structures._grid, seen = {}, grid, Counter[str]()
    for member in members:
        key = member.name
        while key in structures._members:
            seen[member.name] += 1
            key = f"{member.name} ({seen[member.name] + 1})"
        structures._members[key] = member

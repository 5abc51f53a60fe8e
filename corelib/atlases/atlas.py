"""An atlas, and how the structures of several are told to be the same."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from corelib.errors import ChronoRegError
from corelib.geometry import Volume
from corelib.geometry.grid import grid_in_3d
from corelib.geometry.structures import Structure, share_beyond

_MOST_BEYOND = 0.5


@dataclass(frozen=True)
class Atlas:
    image: Volume
    structures: Sequence[Structure]

    def check(self) -> None:
        """An image may have been cropped after it was labelled, so some labels may lie beyond it."""
        if not (solid := [own for own in self.structures if own.coverage]):
            raise ChronoRegError("Its labels are empty.")
        shares = [share_beyond(own, lambda points: points, grid_in_3d(self.image.grid)) for own in solid]
        if (beyond := np.average(shares, weights=[own.millilitres for own in solid])) > _MOST_BEYOND:
            raise ChronoRegError(
                f"Of its labels, {100 * beyond:.0f} % lie outside its image.", "Check that they were drawn on that one."
            )


def key_of(structure: Structure) -> str:
    """The name decides, which for a plain label map is the number. Lung_L is lung l."""
    return re.sub(r"[\s_-]+", " ", unicodedata.normalize("NFKC", structure.name)).strip().casefold()


def numbered(structures: Iterable[Structure]) -> dict[str, Structure]:
    """By key, in the order of their numbers. Each is as the first atlas has it, unless its number is taken."""
    firsts: dict[str, Structure] = {}
    for structure in structures:
        firsts.setdefault(key_of(structure), structure)
    by_number: dict[int, Structure] = {}
    # A plain label has nothing but its number, and so keeps it.
    for own in sorted(firsts.values(), key=lambda own: own.name != str(own.number)):
        number = (
            max(*by_number, *(one.number for one in firsts.values())) + 1 if own.number in by_number else own.number
        )
        by_number[number] = replace(own, number=number)
    return {key_of(own): own for _, own in sorted(by_number.items())}

"""Registering a study's phases together: each starts from its neighbour, and then all steady each other."""

import logging
import math
from collections.abc import Iterator, MutableMapping, Sequence
from typing import Any

import numpy as np

from corelib.geometry import DisplacementField, Volume
from corelib.geometry.field import adopt_field, components_of
from corelib.progress import Progress
from corelib.radiotherapy.steadying import Artefact, Steadier
from corelib.registration.methods import Method, Solution
from corelib.registration.pair import ImagePair, check_grids
from corelib.registration.result import Registration

FEWEST_PHASES = 6
"""Fewer cannot tell breathing from noise."""
# More phases are dealt into several sets, each of which spans the cycle. That bounds the memory.
_MOST_TOGETHER = 11

_log = logging.getLogger(__name__)


def outwards(names: Sequence[str], reference: str) -> Iterator[tuple[str, str | None]]:
    """Both ways round from the reference: each other phase, with the one before it unless that is the reference."""
    first = names.index(reference)
    ring = [*names[first + 1 :], *names[:first]]
    for way in (ring[: len(names) // 2], ring[len(names) // 2 :][::-1]):
        yield from zip(way, [None, *way], strict=False)


class Cycle:
    """`register` each phase, `steady` them, and then take each `solution`. The fields wait on the `shelf`."""

    def __init__(self, method: Method, reference: Volume, shelf: MutableMapping[str, np.ndarray]) -> None:
        self._method, self._reference, self._shelf, self._steadier = method, reference, shelf, Steadier(reference)
        self._results: dict[str, dict[str, Any]] = {}
        self._artefacts: dict[str, list[Artefact]] = {}

    def register(self, name: str, moving: Volume, neighbour: str | None, progress: Progress) -> None:
        check_grids(self._reference.grid, moving.grid)
        guess = self._field(neighbour) if neighbour else None
        result = self._method.register_from_guess(ImagePair(self._reference, moving), guess, progress)
        self._shelf[f"field {name}"] = components_of(result.field)
        self._results[name] = vars(result) | {"field": result.field.initial_matrix}

    def steady(self, names: Sequence[str]) -> None:
        """`names` are in the order of the cycle."""
        usable = [name for name in names if name in self._results and self._results[name]["supported"]]
        count = math.ceil(len(usable) / _MOST_TOGETHER) if len(usable) >= FEWEST_PHASES - 1 else 0
        for together in (usable[first::count] for first in range(count)):
            found = self._steadier.corrections([self._steadier.motion(self._field(name)) for name in together])
            for name, (correction, artefacts) in zip(together, found, strict=True):
                self._shelf[f"correction {name}"], self._artefacts[name] = correction, artefacts

    def solution(self, name: str, pair: ImagePair, *, both_ways: bool) -> Solution:
        """Once for each phase. Its reverse registration knows nothing of the cycle, so it remains a check."""
        field = self._field(name)
        del self._shelf[f"field {name}"]
        if name in self._artefacts:
            field = self._steadier.corrected(field, self._shelf.pop(f"correction {name}"))
            for artefact in self._artefacts[name]:
                _log.warning(
                    "From z = %.0f to %.0f mm, it is up to %.1f mm out of step with the other phases, as at a sorting "
                    "artefact. There the field follows them, not the image: check the contours, or pass --no-cycle.",
                    *artefact.heights_mm, artefact.depth_mm,
                )  # fmt: skip
        found: dict[str, Any] = self._results[name] | {"field": field}
        result = Registration(**found)
        return Solution(
            self._method, pair, result, self._method.reverse(pair) if both_ways and result.supported else None
        )

    def _field(self, name: str) -> DisplacementField:
        return adopt_field(self._shelf[f"field {name}"], self._reference.grid, self._results[name]["field"])

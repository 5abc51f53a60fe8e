"""Points in the patient."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from numpy.typing import ArrayLike

from corelib.errors import ChronoRegError
from corelib.geometry.arrays import Doubles, finite_array
from corelib.settings.checking import check


@dataclass(frozen=True, init=False, eq=False, repr=False)
class Landmarks:
    """Points in LPS millimetres, one row of x, y, z (or x, y) each. Labels default to "1", "2", ...

    >>> len(Landmarks([[10.0, -4.5, 120.0]], labels=["carina"]))
    1
    """

    points_mm: Doubles
    labels: tuple[str, ...]

    def __init__(self, points_mm: ArrayLike, *, labels: Sequence[str] | None = None) -> None:
        points = finite_array("points_mm", points_mm, (None, None))
        if points.shape[1] not in (2, 3):
            raise ChronoRegError(f"Each landmark needs two or three coordinates, not {points.shape[1]}.")
        check("labels", labels, Iterable[str | float] | str | None)
        names = tuple(map(str, range(1, len(points) + 1) if labels is None else labels))
        if len(names) != len(points):
            raise ChronoRegError(f"There are {len(points)} landmarks but {len(names)} labels.")
        vars(self).update(points_mm=points, labels=names)

    def __len__(self) -> int:
        return len(self.points_mm)

    def __repr__(self) -> str:
        return f"Landmarks({len(self)} points)"

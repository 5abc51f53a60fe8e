"""What a 4D study's fields say of breathing: air volume, and the motion of structures."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import ndimage

from corelib.anatomy.lungs import find_lungs
from corelib.geometry import DisplacementField, Grid, Volume
from corelib.geometry.arrays import Doubles
from corelib.geometry.grid import box_round
from corelib.geometry.structures import Structure, boxed, pulled, share_beyond
from corelib.preprocessing.intensities import prepared
from corelib.radiotherapy.margins import expanded, margin_name, with_margin

_AXES = "left_right_mm", "front_back_mm", "head_foot_mm"
_GRAZED_VOLUME, _GRAZED_VOXEL = 0.001, 0.05


def lungs_of(volume: Volume) -> Volume | None:
    return find_lungs(prepared(volume, None, "given", raw=False))


def litres(mask: Volume) -> float:
    return float(np.count_nonzero(mask.array) * abs(np.linalg.det(mask.grid.index_to_world))) / 1e6


@dataclass
class Track:
    """One structure of the reference phase, followed through the phases. It keeps only boxes round it."""

    structure: Structure
    grid: Grid
    has_margin: bool = False
    margins_mm: Sequence[float] = ()
    centres_mm: list[Doubles] = field(default_factory=list)
    millilitres: list[float] = field(default_factory=list)
    beyond: float = 0.0
    """The largest part of it that leaves the image."""
    _swept: Volume | None = None
    _swept_with_margin: Volume | None = None

    def follow(self, through: DisplacementField, radius: Volume | None = None, onto: Grid | None = None) -> Structure:
        """It as it lies in the next phase, to which `through` leads. Without a `radius`, that is exact.

        `onto` is the phase's grid, by default the reference's.
        """
        structure, onto = self.structure, onto or self.grid
        points = None if structure.points_mm is None else through.to_moving(structure.points_mm)
        if not structure.coverage:
            assert points is not None
            self.centres_mm.append(points.mean(axis=0))
            self.millilitres.append(0.0)
            return replace(structure, points_mm=points)
        indices = np.argwhere(structure.coverage.array > 0)
        reached = through.to_moving(structure.coverage.grid.to_world(indices[:: len(indices) // 200_000 + 1, ::-1]))
        reach_mm = 3 * max(grid.spacing_mm.max() for grid in (self.grid, onto, structure.coverage.grid))
        back = through.inverse(box_round(onto, reached, reach_mm)[1])
        moved = replace(structure, coverage=pulled(structure, back), points_mm=points)
        for grid in {self.grid, onto}:
            self.beyond = max(self.beyond, share_beyond(structure, through.to_moving, grid))
        self.millilitres.append(moved.millilitres)
        if not moved.coverage:
            self.centres_mm.append(reached.mean(axis=0))
            return moved
        self.centres_mm.append(moved.coverage.grid.to_world(ndimage.center_of_mass(moved.coverage.array)[::-1]))
        self._swept = self._joined(self.itv, moved)
        if self.has_margin:
            grown = [with_margin(moved, self.grid, radius, back)] if radius else []
            self._swept_with_margin = self._joined(self.itv_with_margin, moved, *grown)
        return moved

    def _joined(self, envelope: Structure, *others: Structure) -> Volume | None:
        swept = envelope.on(self.grid) > 0.5
        for part, coverage in (other.in_box(self.grid) for other in others):
            swept[part] |= _touched(coverage)
        return boxed(swept, self.grid)

    @property
    def itv(self) -> Structure:
        """The internal target volume: the voxels that it reaches in any phase, also in part."""
        name = f"{self.structure.name} envelope"
        return replace(self.structure, name=name, coverage=self._swept, points_mm=None, notes={}, is_blocky=True)

    @property
    def itv_with_margin(self) -> Structure:
        return replace(self.itv, name=margin_name(self.itv.name), coverage=self._swept_with_margin)

    @cached_property
    def expanded_itv(self) -> Structure:
        """Only once every phase has been followed."""
        return expanded(self.itv, self.grid, self.margins_mm)

    @property
    def grown_itvs(self) -> list[Structure]:
        return [self.itv_with_margin] * self.has_margin + ([self.expanded_itv] if self.margins_mm else [])

    def summary(self) -> dict[str, Any]:
        """Amplitudes are from peak to peak, of the centre of mass."""
        return {
            "name": self.structure.name,
            "amplitude_mm": max(float(np.linalg.norm(a - b)) for a, b in itertools.combinations(self.centres_mm, 2)),
            **dict(zip(_AXES, np.ptp(self.centres_mm, axis=0).tolist(), strict=True)),
            "volume_ml": self.structure.millilitres,
            "envelope_ml": self.itv.millilitres,
            **({"margin_envelope_ml": self.itv_with_margin.millilitres} if self.has_margin else {}),
            **({"expanded_envelope_ml": self.expanded_itv.millilitres} if self.margins_mm else {}),
            "centres_mm": np.array(self.centres_mm).tolist(),
            "volumes_ml": self.millilitres,
        }


def _touched(coverage: np.ndarray) -> np.ndarray:
    """Without the voxels that it barely grazes, as long as those hold next to nothing of it."""
    rising = np.sort(coverage[coverage > 0], axis=None)
    kept = rising[rising.cumsum(dtype=float) > _GRAZED_VOLUME * rising.sum(dtype=float)]
    return coverage >= kept.min(initial=_GRAZED_VOXEL)

"""What a user knows of a pair of images, and whether it can be true."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from corelib.errors import ChronoRegError
from corelib.geometry import DisplacementField, Grid, Landmarks
from corelib.geometry.arrays import Doubles, apply_affine
from corelib.geometry.field import field_on
from corelib.geometry.structures import Structure
from corelib.quality.landmark_error import LandmarkPairs, pair_landmarks
from corelib.quality.structures import paired
from corelib.results.measures import Guiding
from corelib.settings.registration import RegistrationSettings

_MOST_PAIRS = 2000
# How far two pairs may disagree, beyond the error of placing them, for each millimetre between them.
_ODD_STRAIN, _IMPOSSIBLE_STRAIN = 0.8, 1.5

_log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Guides:
    """Landmarks are paired as those that score. `structures` are pairs of a fixed and a moving one.

    Each of `rigid`, a structure of the fixed image, moves as a whole. The field changes only within `reach_mm` of a
    guide: by default 50 mm, or a third of the length of a smaller image.
    """

    fixed_points: Landmarks | None = None
    moving_points: Landmarks | None = None
    structures: Sequence[tuple[Structure, Structure]] = ()
    rigid: Sequence[Structure] = ()
    reach_mm: float | None = None
    is_reverse: bool = False

    def __post_init__(self) -> None:
        counts = [len(points or ()) for points in (self.fixed_points, self.moving_points)]
        if counts[0] != counts[1]:
            raise ChronoRegError(
                f"There are {counts[0]} fixed guiding points but {counts[1]} moving ones.", "Each needs its partner."
            )
        if counts[0] > _MOST_PAIRS:
            raise ChronoRegError(f"There are {counts[0]:,} guiding pairs, over the limit of {_MOST_PAIRS:,}.")
        if not (counts[0] or self.structures or self.rigid):
            raise ChronoRegError("There are no guides.", "Give pairs of points or structures, or a rigid structure.")
        if self.reach_mm is not None and not 0 < self.reach_mm < np.inf:
            raise ChronoRegError(f"The reach of the guides must be a positive length, not {self.reach_mm}.")

    def record(self) -> Guiding:
        fixed = self.fixed_points.points_mm.tolist() if self.fixed_points else []
        moving = self.moving_points.points_mm.tolist() if self.moving_points else []
        structures, rigid = [pair[0].name for pair in self.structures], [structure.name for structure in self.rigid]
        return Guiding(fixed_mm=fixed, moving_mm=moving, structures=structures, rigid=rigid)

    def swapped(self) -> "Guides | None":
        """A rigid structure is known only in the fixed image."""
        if not (self.fixed_points or self.structures):
            return None
        structures = [(moving, fixed) for fixed, moving in self.structures]
        return replace(
            self,
            fixed_points=self.moving_points,
            moving_points=self.fixed_points,
            structures=structures,
            rigid=(),
            is_reverse=True,
        )


def guides_of(
    points: Sequence[Landmarks | None], structures: Sequence[Sequence[Structure]], settings: RegistrationSettings
) -> Guides | None:
    """From the fixed and the moving image's points and structures. None if nothing guides."""
    if not (any(side is not None for side in points) or any(structures) or settings.keep_rigid):
        return None
    pairs, rigid = paired(*structures), []
    by_name = {fixed.name.strip().casefold(): fixed for fixed, _ in pairs if fixed}
    for name in settings.keep_rigid:
        if not (found := by_name.get(name.strip().casefold())):
            there = ", ".join(structure.name for structure in by_name.values()) or "none"
            raise ChronoRegError(
                f"There is no structure {name!r} to keep rigid. The fixed image's guiding structures are: {there}.",
                "Name one of those.",
            )
        rigid.append(found)
    alone = [one for pair in pairs if not all(pair) for one in pair if one]
    if idle := [one.name for one in alone if all(one is not other for other in rigid)]:
        _log.warning("These structures have no partner of the same name, and do not guide: %s.", ", ".join(idle))
    both = [(fixed, moving) for fixed, moving in pairs if fixed and moving]
    reach_mm = settings.guide_reach_mm
    return Guides(fixed_points=points[0], moving_points=points[1], structures=both, rigid=rigid, reach_mm=reach_mm)


def guiding_pairs(guides: Guides, field: DisplacementField, moving: Grid, tolerance_mm: float) -> LandmarkPairs:
    """Those that lie in both images. `tolerance_mm` is the error of placing a pair."""
    ndim = field.grid.ndim
    if not (guides.fixed_points and guides.moving_points):
        return LandmarkPairs((), np.zeros((0, ndim)), np.zeros((0, ndim)), ())
    if {guides.fixed_points.points_mm.shape[1], guides.moving_points.points_mm.shape[1]} != {ndim}:
        raise ChronoRegError(f"The images are {ndim}D, so each guiding point needs {ndim} coordinates.")
    try:
        pairs = pair_landmarks(guides.fixed_points, guides.moving_points, field.grid, moving)
    except ChronoRegError as error:
        raise error.about("The guiding points cannot be used") from error
    if pairs.outside:
        _log.warning("These guiding pairs lie outside the images, and are left out: %s.", ", ".join(pairs.outside))
    _check_agreement(pairs, field, tolerance_mm)
    return pairs


def _check_agreement(pairs: LandmarkPairs, field: DisplacementField, tolerance_mm: float) -> None:
    """Two pairs agree if they move alike, beside either the overall motion or the field, which may slide."""
    overall = apply_affine(field_on(field, field.grid).initial_matrix, pairs.fixed_mm)
    gaps = np.minimum(*(_distances(pairs.moving_mm - places) for places in (overall, field.to_moving(pairs.fixed_mm))))
    strains = (gaps - tolerance_mm) / (_distances(overall) + 1e-6)
    first, second = np.unravel_index(strains.argmax(), strains.shape)
    finding = (
        f"The guiding pairs {pairs.labels[first]!r} and {pairs.labels[second]!r} are "
        f"{_distances(pairs.fixed_mm)[first, second]:.1f} mm apart in the fixed image, "
        f"but their motions differ by {gaps[first, second]:.1f} mm"
    )
    if strains.max() > _IMPOSSIBLE_STRAIN:
        raise ChronoRegError(f"{finding}, so they contradict each other.", "Check their partners, or remove one.")
    if strains.max() > _ODD_STRAIN:
        _log.warning("%s. They may contradict each other; check their partners.", finding)


def _distances(points: Doubles) -> Doubles:
    return np.linalg.norm(points[:, None] - points, axis=-1)

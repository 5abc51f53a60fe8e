"""A rigid transform as three shifts and three rotations about an isocentre."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from corelib.errors import ChronoRegError
from corelib.geometry.arrays import Doubles, apply_affine, finite_array

CONVENTION = (
    "moving point = Rz Rx Ry (fixed point - isocentre) + isocentre + shifts, in LPS millimetres. The rotations are "
    "right-handed, about axes through the isocentre: first y (posterior), then x (left), then z (superior). "
    "This is ITK's Euler3DTransform with the isocentre as its centre."
)


@dataclass(frozen=True)
class RigidParameters:
    """Each along or about x, y and z, as `CONVENTION` says."""

    isocentre_mm: tuple[float, ...]
    shifts_mm: tuple[float, ...]
    rotations_degrees: tuple[float, ...]


def rigid_parameters(matrix: Doubles, isocentre_mm: ArrayLike) -> RigidParameters:
    """For a 4 x 4 matrix from fixed to moving points, and an isocentre in the fixed image."""
    isocentre = finite_array("The isocentre", isocentre_mm, (3,))
    turn = finite_array("The matrix", matrix, (4, 4))[:3, :3]
    if abs(turn.T @ turn - np.eye(3)).max() > 1e-4 or np.linalg.det(turn) < 0:
        raise ChronoRegError("The transform scales, shears or mirrors, so shifts and rotations cannot describe it.")
    cos_x = np.hypot(turn[2, 0], turn[2, 2])
    if cos_x > 1e-6:
        y, z = np.arctan2(-turn[2, 0], turn[2, 2]), np.arctan2(-turn[0, 1], turn[1, 1])
    else:
        # A quarter turn about x makes the other two axes one.
        y, z = 0, np.arctan2(turn[1, 0], turn[0, 0])
    degrees = np.degrees([np.arctan2(turn[2, 1], cos_x), y, z]) + 0.0
    shifts = apply_affine(matrix, isocentre) - isocentre
    return RigidParameters(*(tuple(triple.tolist()) for triple in (isocentre, shifts, degrees)))

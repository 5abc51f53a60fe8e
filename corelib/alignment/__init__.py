"""Rigid and affine alignment: the start of a registration, and its refinement."""

from corelib.alignment.couch import CONVENTION, RigidParameters, rigid_parameters
from corelib.alignment.full_resolution import refine_alignment
from corelib.alignment.start import Start, find_start, start_of_flow

__all__ = [
    "CONVENTION",
    "RigidParameters",
    "Start",
    "find_start",
    "refine_alignment",
    "rigid_parameters",
    "start_of_flow",
]

"""Multi-resolution Horn-Schunck optical flow, written once for every device."""

from corelib.flow.context import SolverContext
from corelib.flow.pyramid import AlignedPair
from corelib.flow.result import Flow, dense_field

__all__ = ["AlignedPair", "Flow", "SolverContext", "dense_field"]

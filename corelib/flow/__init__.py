"""Multi-resolution Horn-Schunck optical flow, written once for every device."""

from corelib.flow.context import SolverContext
from corelib.flow.feature_flow import feature_flow
from corelib.flow.footprint import working_bytes
from corelib.flow.paper_flow import paper_flow
from corelib.flow.pyramid import AlignedPair
from corelib.flow.result import Flow, dense_field
from corelib.kernels import Kernels
from corelib.progress import Progress
from corelib.settings.flow import FlowParameters, PaperParameters

__all__ = ["AlignedPair", "Flow", "SolverContext", "dense_field", "optical_flow", "working_bytes"]


def optical_flow(
    kernels: Kernels, pair: AlignedPair, parameters: FlowParameters, context: SolverContext, progress: Progress
) -> Flow:
    """The motion that remains after the pair's start."""
    if isinstance(parameters, PaperParameters):
        return paper_flow(kernels, pair, parameters, context, progress)
    return feature_flow(kernels, pair, parameters, context, progress)

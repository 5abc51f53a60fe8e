"""Multi-resolution Horn-Schunck optical flow, written once for every device."""

from corelib.flow.feature_flow import feature_flow
from corelib.flow.footprint import working_bytes
from corelib.flow.paper_flow import paper_flow
from corelib.flow.result import Flow
from corelib.geometry.arrays import Doubles
from corelib.geometry.scan import Scan
from corelib.kernels import Kernels
from corelib.progress import Progress
from corelib.settings.flow import FlowParameters, PaperParameters

__all__ = ["Flow", "optical_flow", "working_bytes"]


def optical_flow(
    kernels: Kernels, fixed: Scan, moving: Scan, start: Doubles, parameters: FlowParameters, progress: Progress
) -> Flow:
    """The motion that remains after `start`, the affine matrix from fixed to moving points."""
    if isinstance(parameters, PaperParameters):
        return paper_flow(kernels, fixed, moving, start, parameters, progress)
    return feature_flow(kernels, fixed, moving, start, parameters, progress)

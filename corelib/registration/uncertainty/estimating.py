"""The radius of any method's field. It is calibrated for optical flow, and other fields are held against that."""

from dataclasses import dataclass, replace

import numpy as np

from corelib.alignment import start_of_flow
from corelib.alignment.search import unheard
from corelib.errors import ChronoRegError
from corelib.flow import AlignedPair, Flow, SolverContext, dense_field
from corelib.flow.feature_flow import feature_flow
from corelib.geometry import DisplacementField, Volume
from corelib.geometry.arrays import Doubles, affine_in_3d
from corelib.geometry.field import components_of
from corelib.geometry.regridding import blurring_bands, filtered
from corelib.geometry.volume import adopt_volume
from corelib.kernels import load_for_flow
from corelib.progress import Progress, portion, silent
from corelib.registration.device_copies import DeviceCopies
from corelib.registration.methods import Solution
from corelib.registration.methods.flow import FeatureFlow, FlowMethod
from corelib.registration.pair import ImagePair, check_grids
from corelib.registration.qa.measuring import measure
from corelib.registration.uncertainty.calibration import radius_mm
from corelib.registration.uncertainty.signs import signs_of
from corelib.settings.flow import CROSS_CONTRAST, FeatureParameters
from corelib.settings.registration import RegistrationSettings

# Fits the 95 % radius of a known offset plus a Gaussian error to within 6 %.
_CROSS_TERM = 0.9
_OWN = "It is estimated from the images, the field and a reverse registration, and calibrated on known motions."
_HELD_AGAINST = "It joins the distance from a registration by optical flow with that registration's own radius."


@dataclass(frozen=True)
class Uncertainty:
    """`radius`, in millimetres on the fixed grid, holds the true point with a probability of 95 %.

    `basis` is a sentence that says how it was found, or why there is none.
    """

    radius: Volume | None
    basis: str


def estimate_uncertainty(
    solution: Solution, reverse: DisplacementField | None, progress: Progress = silent
) -> Uncertainty:
    """A failure here costs only the radius."""
    method, pair, result = solution.method, solution.pair, solution.result
    # As for the reference among phases, which is not registered.
    if pair.fixed is pair.moving and not result.seconds and not components_of(result.field).any():
        radius = adopt_volume(np.zeros(pair.fixed.grid.shape, np.float32), pair.fixed.grid)
        return Uncertainty(radius, "An image lies exactly on itself.")
    try:
        if isinstance(method, FeatureFlow) and result.supported:
            flows = _Flows(method, pair, progress, solution.copies)
            return Uncertainty(flows.radius(result.field, reverse, result.data_term), _OWN)
        return _held_against_flow(solution, progress)
    except ChronoRegError as error:
        return Uncertainty(None, f"No radius could be estimated. {error}")


def _held_against_flow(solution: Solution, progress: Progress) -> Uncertainty:
    method, pair, result = solution.method, solution.pair, solution.result
    check_grids(pair.fixed.grid, pair.moving.grid)
    # A linear result is mostly off by the deformation that it leaves out, so a rough flow will do.
    preset = "default" if result.transform == "deformable" else "fast"
    device = method.device if isinstance(method, FlowMethod) or method.settings.device == "cpu" else "auto"
    flows = _Flows(FeatureFlow(RegistrationSettings(preset, device=device)), pair, progress, solution.copies)
    is_ours = isinstance(method, FlowMethod) or method.settings.transform != "deformable"
    # Another program's start is a part of what is in doubt.
    start = affine_in_3d(result.field.initial_matrix) if is_ours else flows.own_start()
    flow = flows.solved(start, "auto" if result.supported else CROSS_CONTRAST)
    flow = flows.solved(start, CROSS_CONTRAST) if is_ours and not flow.supported else flow
    reference = dense_field(flows.method.kernels, flow, pair.fixed.grid)
    if not is_ours:
        measured = measure(reference, replace(pair, landmarks=None), data_term=flow.data_term)
        if not flow.supported or measured.match["after"] < measured.least_match:
            return Uncertainty(
                None,
                "This field has no radius. That would rest on a registration by optical flow, which matches these "
                "images too poorly, as it does two people's.",
            )
    radius = flows.radius(reference, None, flow.data_term).array
    offsets = components_of(result.field) - components_of(reference)
    apart = np.sqrt(np.einsum("i...,i...", offsets, offsets)).reshape(radius.shape)
    joined = np.sqrt(radius * radius + apart * (apart + np.float32(_CROSS_TERM) * radius))
    return Uncertainty(adopt_volume(joined, pair.fixed.grid), _HELD_AGAINST)


class _Flows:
    """Further registrations of a pair. They repeat none of the first one's warnings."""

    def __init__(self, method: FeatureFlow, pair: ImagePair, progress: Progress, copies: DeviceCopies | None) -> None:
        self.method, self._pair, self._progress = method, pair, progress
        method.check_memory(pair.fixed.grid, pair.moving.grid, method.settings.parameters)
        load_for_flow(method.kernels, FeatureParameters.method)
        sides = (pair.fixed, pair.fixed_mask, "fixed"), (pair.moving, pair.moving_mask, "moving")
        is_there = copies and copies.kernels.device == method.device
        self._copies = copies if copies and is_there else DeviceCopies(method.kernels)
        self.images = [self._copies.image(*side) for side in sides]

    def own_start(self) -> Doubles:
        with unheard():
            return start_of_flow(self.images[0], self.images[1], "auto", self.method.kernels).matrix

    def solved(self, start: Doubles, data_term: str, *, backwards: bool = False) -> Flow:
        kernels, parameters = self.method.kernels, replace(self._parameters, data_term=data_term)
        fixed, moving = self.images
        pair = AlignedPair(moving, fixed, np.linalg.inv(start)) if backwards else AlignedPair(fixed, moving, start)
        progress = portion(self._progress, 0.4 * backwards, 0.4 + 0.4 * backwards)
        return feature_flow(kernels, pair, parameters, SolverContext(), progress)

    def radius(self, field: DisplacementField, reverse: DisplacementField | None, data_term: str | None) -> Volume:
        kernels, moving, across = self.method.kernels, self._pair.moving.grid, data_term == CROSS_CONTRAST
        if reverse is None:
            self.method.check_memory(moving, field.grid, self._parameters)
            start = affine_in_3d(field.initial_matrix)
            reverse = dense_field(kernels, self.solved(start, data_term or "auto", backwards=True), moving)
        self._progress(0.8, "")
        signs = signs_of(self._copies, self.images, field, reverse, self._parameters, across_contrasts=across)
        enlarging = blurring_bands(signs.grid, self.images[0].grid, 0)
        return adopt_volume(kernels.download(filtered(kernels, radius_mm(kernels, signs), enlarging)), field.grid)

    @property
    def _parameters(self) -> FeatureParameters:
        parameters = self.method.settings.parameters
        assert isinstance(parameters, FeatureParameters)
        return parameters

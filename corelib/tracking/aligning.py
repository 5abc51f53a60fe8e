"""Aligning two visits so that neither is the reference."""

import math

import numpy as np

from corelib.flow.chebyshev import chebyshev_steps
from corelib.geometry import Volume
from corelib.geometry.regridding import bands_between, long_axes
from corelib.kernels import cpu_kernels
from corelib.kernels.bands import pooling_band
from corelib.progress import Progress, portion
from corelib.registration.methods import Solution, method_of
from corelib.registration.pair import ImagePair, check_grids
from corelib.settings.registration import RegistrationSettings
from corelib.tracking.evening import Compared, Evening
from corelib.tracking.halfway import SIDES, Halfway, halfway_between
from corelib.tracking.stacks import Marks, blurred
from corelib.tracking.visits import Visit, visits_of

_SMOOTHNESS, _SWEEPS, _DAMPING = 25.0, 16, 0.01
# In voxels: no edge is taken to be placed better than this.
_SHARPEST = 0.1


class Alignment:
    """Two visits and the halfway space between them, which is improved in place.

    `spared` marks the lesions on its grid. They are not matched, so that they are not warped away.
    """

    def __init__(self, visits: tuple[Visit, Visit], halfway: Halfway) -> None:
        self.visits, self.halfway, grid = visits, halfway, halfway.grid
        self._smoothed = [visits[side].smoothed(grid, halfway.frames[side]) for side in SIDES]
        dense = halfway.dense()
        self.body: Marks = np.minimum(*(halfway.sampled(visits[s].body, s, dense, 0.0) for s in SIDES)) > 0.5
        self.spared: Marks = np.zeros_like(self.body)
        self.evening = Evening(grid, self.body)

    def compared(self, rounds: int = 1) -> Compared:
        dense = self.halfway.dense()
        first, later = (self.halfway.sampled(self._smoothed[side], side, dense) for side in SIDES)
        return self.evening.compared(first, later, self.spared, rounds)

    def refine(self, compared: Compared) -> None:
        """One step of Horn and Schunck's on the intensities, in which both visits move.

        Only the step is kept smooth. Smoothing the whole field would shrink every change towards none.
        """
        kernels, halfway, grid, nodes = cpu_kernels(), self.halfway, self.halfway.grid, self.halfway.nodes
        down, trust = bands_between(grid, nodes, pooling_band), compared.trust() * ~self.spared
        mean = np.where(compared.seen & ~self.spared, compared.mean, np.float32(np.nan))
        half = compared.difference * trust / 2
        tensor = kernels.motion_tensor(mean - half, mean + half, grid.spacing_mm, down, 1.0, 1e6)
        voxel_mm = float(np.exp(np.log(grid.spacing_mm[long_axes(grid)]).mean()))
        tensor /= compared.noise**2 + (_SHARPEST * voxel_mm) ** 2 * tensor[:3].sum(axis=0)
        still, coupling = np.zeros_like(halfway.vectors), (_SMOOTHNESS / nodes.spacing_mm) ** 2
        system = kernels.assemble(tensor, still, np.ones_like(still[:1]), coupling, _DAMPING / voxel_mm**2)
        self.halfway = halfway.holding(halfway.vectors + kernels.relax(system, still, chebyshev_steps(_SWEEPS)) / 2)

    def spare(self, lesions: Marks, disturbed: Marks) -> None:
        """What they did to the field is undone: it is spanned across the `disturbed` places from their surroundings."""
        self.spared |= lesions
        kernels, halfway, nodes = cpu_kernels(), self.halfway, self.halfway.nodes
        is_free = blurred(disturbed, halfway.grid, nodes.spacing_mm / 2, nodes) > 0.2
        if not is_free.any():
            return
        held, coupling = np.zeros((9, *nodes.shape), np.float32), nodes.spacing_mm**-2
        held[:3] = ~is_free * np.float32(1e3 * coupling.max())
        system = kernels.assemble(held, halfway.vectors, np.ones_like(held[:1]), coupling, 1e-6 * coupling.min())
        vectors = halfway.vectors
        for _ in range(2):
            vectors = kernels.relax(system, vectors, chebyshev_steps(math.ceil(1.5 * _SWEEPS)))
        self.halfway = halfway.holding(vectors)


def registered_both_ways(first: Volume, later: Volume, device: str, progress: Progress) -> tuple[Alignment, Solution]:
    """The mean of the default registration in each direction, and the two for their assessment."""
    check_grids(first.grid, later.grid)
    method, pair = method_of(RegistrationSettings(device=device)), ImagePair(first, later)
    solution = method.solve_reversibly(pair, portion(progress, 0, 0.45))
    assert solution.reverse
    backward, visits = solution.reverse(portion(progress, 0.45, 0.9)), visits_of(first, later)
    alignment = Alignment(visits, halfway_between(visits, (solution.result.field, backward)))
    return alignment, Solution(method, pair, solution.result, lambda _: backward)

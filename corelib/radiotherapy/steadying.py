"""What the phases of one breath tell of each other's fields.

Neighbouring tissue moves to a few shared rhythms, while each registration has errors of its own. The rhythms are
learned from the fields, place by place. So loops, pauses and uneven breaths stay, which a sum of sines would round off.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from corelib.anatomy.body import find_body
from corelib.flow.folding import LEAST_JACOBIAN
from corelib.geometry import DisplacementField, Grid, Volume
from corelib.geometry.field import adopt_field, components_of
from corelib.geometry.grid import axes_along_lps
from corelib.geometry.regridding import blurring_bands, coarsened, filtered, regridded
from corelib.geometry.sampling import step_for
from corelib.kernels import cpu_kernels

Floats = NDArray[np.float32]
# Lengths are for a chest, and shrink with a smaller image.
_CHEST_MM, _STEP_MM, _LEAST_ARTEFACT_MM, _LONGEST_ARTEFACT_MM, _LEAST_NOISE_MM = 300, 5, 1, 90, 0.01
# With these, a set of phases needs less memory than one registration.
_MOST_NODES, _VOXELS_PER_NODE = 4e5, 4
# The sigma of a neighbourhood, in steps between nodes.
_REACH = 3
# The rhythms after the strongest few give the noise. One that has so many times its variance is half kept.
_RHYTHMS, _HALF_KEPT = 3, 6.0
# A phase's misfit in a slice over that of the others: where mending begins, is whole, and what it must reach somewhere.
_MISFITS = 2.5, 6.0, 8.0
_MOST_RETREATS = 12


@dataclass(frozen=True)
class Artefact:
    """Between these heights of the reference, a phase is up to `depth_mm` (RMS) from where the others put it."""

    heights_mm: tuple[float, float]
    depth_mm: float


class Steadier:
    """It works on coarse copies of the fields, so their fine detail stays as it is."""

    def __init__(self, reference: Volume) -> None:
        self._grid, self._scale = reference.grid, min(float(reference.grid.extent_mm.max()) / _CHEST_MM, 1)
        count = min(_MOST_NODES, reference.array.size / _VOXELS_PER_NODE)
        self._step_mm = max(self._scale * _STEP_MM, step_for(self._grid, count))
        self._nodes = coarsened(self._grid, self._step_mm, tolerance=1.0)
        self._body = find_body(self._coarse(reference.array[None].astype(np.float32))[0], self._nodes)

    def motion(self, field: DisplacementField) -> Floats:
        return self._coarse(components_of(field))

    def corrections(self, motions: Sequence[Floats]) -> Iterator[tuple[Floats, list[Artefact]]]:
        """For the `motion` of each of at least five phases other than the reference: what to add to it."""
        mended = np.array(motions)
        artefacts = self._mend(mended)
        for motion, own, noise, found in zip(motions, mended, self._noises(mended), artefacts, strict=True):
            yield own - noise - motion, found

    def corrected(self, field: DisplacementField, correction: Floats) -> DisplacementField:
        """The correction retreats from wherever it would fold the field, as it can at a sliding surface."""
        grid, nodes = self._grid, self._nodes
        least = np.minimum(field.jacobian().array, LEAST_JACOBIAN) / 2
        least[least <= 0] = -np.inf
        for _ in range(_MOST_RETREATS):
            vectors = _blurred(correction, nodes, grid, 0)
            vectors += components_of(field)
            steadied = adopt_field(vectors, grid, field.initial_matrix)
            if not len(folds := np.argwhere(steadied.jacobian().array < least)):
                return steadied
            places = nodes.to_index(grid.to_world(folds[:, ::-1]))[:, ::-1].round().astype(int)
            near = np.zeros(nodes.shape, np.float32)
            near[*places.clip(0, np.array(nodes.shape) - 1).T] = 1
            correction = correction * (1 - ndimage.uniform_filter(ndimage.maximum_filter(near, 3), 3))
        return field

    def _coarse(self, stack: Floats) -> Floats:
        return regridded(cpu_kernels(), stack, self._grid, self._nodes)

    def _mend(self, motions: Floats) -> list[list[Artefact]]:
        """A sorting artefact is whole slices of one phase that the others cannot explain. They get the prediction."""
        along = axes_along_lps(self._nodes)[2]
        slices, inside = np.moveaxis(motions, 4 - along, 0), np.moveaxis(self._body, 2 - along, 0)
        tissues = (
            own[..., mask].reshape(len(motions), -1).astype(float) for own, mask in zip(slices, inside, strict=True)
        )
        moments = np.array([3 * own @ own.T / max(own.shape[1], 1) for own in tissues])
        moments = ndimage.gaussian_filter1d(moments, 0.7, axis=0)
        moments += (self._scale * _LEAST_NOISE_MM) ** 2 * np.eye(len(motions))
        precision = _robust_precision(moments[inside.any(axis=(1, 2))] if inside.any() else moments)
        # A row gives a phase's distance from what the other phases predict for it.
        surprise = precision / np.diag(precision)[:, None]
        squares = np.einsum("ts,zsr,tr->tz", surprise, moments, surprise)
        own = squares * np.diag(precision)[:, None]
        misfits = (len(motions) - 1) * own / np.maximum(np.einsum("st,zst->z", precision, moments) - own, 1e-12)

        begins, whole, certain = _MISFITS
        shares, artefacts = np.zeros_like(misfits), [list[Artefact]() for _ in motions]
        steps = np.arange(len(slices)) - (len(slices) - 1) / 2
        heights = self._nodes.centre_mm[2] + steps * self._nodes.index_to_world[2, along]
        for phase, misfit in enumerate(misfits):
            for (run,) in ndimage.find_objects(ndimage.label(misfit > begins)[0]):
                depth_mm, (low, high) = float(np.sqrt(squares[phase, run].max())), np.sort(heights[run][[0, -1]])
                is_thin = high - low < min(self._scale * _LONGEST_ARTEFACT_MM, np.ptp(heights) / 2)
                if is_thin and misfit[run].max() > certain and depth_mm > self._scale * _LEAST_ARTEFACT_MM:
                    shares[phase, run] = np.interp(misfit[run], (begins, whole), (0, 1))
                    artefacts[phase].append(Artefact((float(low), float(high)), depth_mm))
        for index in np.flatnonzero(shares.any(axis=0)):
            slices[index] -= np.tensordot(shares[:, index, None] * surprise, slices[index], 1)
        return artefacts

    def _noises(self, motions: Floats) -> Iterator[Floats]:
        """Each field's part in the weak principal components of its neighbourhood, less the reference's own part."""
        nodes, reach_mm = self._nodes, _REACH * self._step_mm
        cells, centred = coarsened(nodes, 0.75 * reach_mm), np.concatenate([np.zeros_like(motions[:1]), motions])
        centred -= centred.mean(axis=0)
        filters = np.array(
            [_blurred(np.einsum("c...,sc...->s...", own, centred), nodes, cells, reach_mm) for own in centred]
        )
        for moments in filters.transpose(2, 3, 4, 0, 1):
            variances, rhythms = np.linalg.eigh(moments.astype(float))
            variances = variances.clip((self._scale * _LEAST_NOISE_MM) ** 2 / 100)
            # The least is that of the mean, which is gone.
            noise = np.exp(np.log(variances[..., 1:-_RHYTHMS]).mean(axis=-1, keepdims=True))
            lost = 1 / (1 + (variances / (_HALF_KEPT * noise)) ** 2)
            moments[...] = (rhythms * lost[..., None, :]) @ rhythms.swapaxes(-1, -2)
        for own in filters[1:]:
            yield np.einsum("s...,sc...->c...", _blurred(own - filters[0], cells, nodes, 0), centred)


def _robust_precision(moments: np.ndarray) -> np.ndarray:
    """Tyler's estimate: each slice counts alike, however much it departs from the rest."""
    precision = np.linalg.inv(moments.mean(axis=0))
    for _ in range(20):
        sizes = np.einsum("st,zst->z", precision, moments) / len(precision)
        precision = np.linalg.inv((moments / sizes[:, None, None]).mean(axis=0))
    return precision


def _blurred(stack: Floats, source: Grid, target: Grid, sigma_mm: float) -> Floats:
    return filtered(cpu_kernels(), np.ascontiguousarray(stack, np.float32), blurring_bands(source, target, sigma_mm))

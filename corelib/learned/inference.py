"""Registering one pair with a model."""

import copy
import math
from collections.abc import Iterator
from contextlib import AbstractContextManager
from functools import cached_property
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from corelib.alignment import Start
from corelib.errors import ChronoRegError
from corelib.flow import Flow, dense_field
from corelib.flow.folding import linearly_unfolded
from corelib.geometry import DisplacementField, Grid
from corelib.geometry.grid import grid_in_3d
from corelib.kernels import cpu_kernels
from corelib.learned import preprocessing
from corelib.learned.footprint import registering_bytes
from corelib.learned.losses import detail_match
from corelib.learned.model import Model
from corelib.learned.refinement import NONE, REFINEMENTS, refined
from corelib.learned.warping import composed, warp
from corelib.memory import free_host_bytes, require_memory
from corelib.preprocessing.prepared_image import PreparedImage
from corelib.progress import Progress
from corelib.training.devices import needing_memory

# For each voxel of the fixed image: its scan, the field, and what is made of that.
_HOST_BYTES = 64
_UNUSUAL_MATCH = 0.7
_UNUSUAL_EXTENT_RATIO = 2

Module = TypeVar("Module", bound=nn.Module)


def room_for(model: Model, fixed: Grid, moving: Grid, device: torch.device) -> AbstractContextManager[None]:
    """Refuses grids that the model cannot take, before any work on them."""
    seen = []
    for role, grid in (("fixed", fixed), ("moving", moving)):
        try:
            if (dimensions := preprocessing.dimensions(grid)) != model._dimensions:
                raise ChronoRegError(f"It is {dimensions}D, and the model was trained on {model._dimensions}D images.")
            seen.append(preprocessing.network_grid(grid_in_3d(grid), model.spacing_mm))
        except ChronoRegError as error:
            raise ChronoRegError(f"The {role} image does not suit the model. {error.cause}", error.remedy) from error
    on_host = _HOST_BYTES * (math.prod(fixed.shape) + (math.prod(moving.shape) + math.prod(seen[1].shape)) / 4)
    require_memory(on_host, free_host_bytes(), "This registration")
    needed = registering_bytes(model.settings, seen[0]) + on_host
    return needing_memory(device, needed, "This registration", "Crop the images to what the model was trained on.")


def ready_on(module: Module, device: torch.device) -> Module:
    """The module itself if it can infer there as it is, and otherwise a copy: it is the caller's."""
    found = {parameter.device for parameter in module.parameters()}
    if found <= {device} and not any(part.training for part in module.modules()):
        return module
    return copy.deepcopy(module).to(device).eval()


def _in_two_passes(network: nn.Module, pair: preprocessing.Pair) -> Tensor:
    """The second pass corrects the first. Its input is moved by a voxel, so that its strides fall elsewhere."""
    first, slices = network(pair.moving, pair.fixed), int(pair.fixed.shape[2] > 1)
    before = [1, 0, 1, 0, slices, 0]
    images = (nn.functional.pad(image, before, "replicate") for image in (pair.warped(first)[0], pair.fixed))
    # In full, it would undo much of the regulariser's restraint.
    return composed(first, network(*images)[..., slices:, 1:, 1:] / 2)


class Prediction:
    """The network's answer for two scans with intensities in [0, 1]."""

    def __init__(
        self, model: Model, fixed: PreparedImage, moving: PreparedImage, init: str | Start, device: torch.device
    ) -> None:
        self._model, self._stored = model, fixed.grid
        # Scans that were aligned for the training need not be so now.
        init = model.settings.init if init == "auto" and model.settings.init != "none" else init
        fixed, moving = (preprocessing.standardised(scan, model.spacing_mm) for scan in (fixed, moving))
        self._seen = fixed.grid
        self.start = init if isinstance(init, Start) else preprocessing.network_start(fixed, moving, init)
        self._pair = preprocessing.Pair.of(fixed, moving, self.start.matrix, device)
        with torch.no_grad():
            self._field = _in_two_passes(ready_on(model.network, device), self._pair)
        if not self._field.isfinite().all():
            raise ChronoRegError("The model's field is not finite, so its weights are damaged.", "Train it again.")

    def field(self) -> DisplacementField:
        return self._on_stored_grid(self._field, unfold=self._model.settings.fold_free)

    def refined_field(self, progress: Progress, kind: str | None = None) -> DisplacementField:
        """By default, as the model's training found best."""
        if (kind := kind or self._model.refinement) == NONE:
            return self.field()
        beliefs = self._beliefs if REFINEMENTS[kind].label_weight else None
        field = refined(self._pair, self._field, REFINEMENTS[kind], beliefs, progress)
        return self._on_stored_grid(field, unfold=True)

    def refinement_concerns(self) -> Iterator[str]:
        if self._model.refinement == NONE:
            yield "The field was not refined, because the model's training did not find that refining it helps."
        elif self._model.settings.dice_weight and "refinement" not in self._model.description:
            yield (
                "This model learned from labels before trainings measured their refinement, which may undo what the "
                "labels taught. Register without refinement, or train the model again."
            )

    def concerns(self) -> Iterator[str]:
        """A network answers any pair with a smooth field, also one that is unlike all that it has seen."""
        usual, pair = np.array(self._model.description["extent_mm"]), self._pair
        found, usual = self._seen.extent_mm[: self._model._dimensions], usual[: self._model._dimensions]
        if abs(np.log(found / usual)).max() > np.log(_UNUSUAL_EXTENT_RATIO):
            yield (
                f"The fixed image spans {preprocessing.sizes(found)} mm, but the model was trained on "
                f"about {preprocessing.sizes(usual)} mm. Check that it is a model for this anatomy."
            )
        match = detail_match(warp(pair.moving, self._field), pair.fixed, pair.usable)
        if match < _UNUSUAL_MATCH * (least := self._model.description["validation"]["least_match"]):
            yield (
                f"The network matched these images to {match:.2f}, but its worst validation pair to {least:.2f}. The "
                "field may be wrong: check the overlays, and that the scans are like those that it was trained on."
            )

    @cached_property
    def _beliefs(self) -> tuple[Tensor, Tensor]:
        assert self._model._labeller
        labeller = ready_on(self._model._labeller, self._field.device)
        fixed, moving = (labeller.beliefs(image) for image in (self._pair.fixed, self._pair.unaligned))
        if not (fixed.isfinite().all() and moving.isfinite().all()):
            raise ChronoRegError("The model's labels are not finite, so its weights are damaged.", "Train it again.")
        return fixed, moving

    def _on_stored_grid(self, field: Tensor, *, unfold: bool) -> DisplacementField:
        kernels, nodes = cpu_kernels(), preprocessing.like_stored(self._seen, self._stored)
        to_mm = np.linalg.solve(nodes.direction, self._seen.index_to_world[:3, :3])[:, ::-1]
        vectors = np.einsum("ab,bzyx->azyx", to_mm.astype(np.float32), field[0].cpu().numpy())
        vectors = preprocessing.reordered(np.ascontiguousarray(vectors), self._seen, nodes)
        if unfold:
            vectors = linearly_unfolded(kernels, vectors, nodes, self._stored)
        return dense_field(kernels, Flow(vectors, nodes, 1, self.start.matrix), self._stored)

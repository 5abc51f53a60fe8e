"""One step and one validation of a labeller."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from corelib.learned.inspection import ATLAS
from corelib.learned.labelling.labeller import MOST_LOGITS, Labeller, in_cells
from corelib.learned.labelling.patches import patch_shape, random_patch
from corelib.learned.pairing import affordable
from corelib.learned.store import Store, StoredScan
from corelib.progress import silent
from corelib.quality.overlap import dice_by_label, shared_labels
from corelib.settings.networks import NetworkTraining
from corelib.training.devices import mixed_precision
from corelib.training.loop import Plan, seeded
from corelib.training.muon import Muon
from corelib.training.process_group import ProcessGroup
from corelib.training.streaming import prefetched
from corelib.training.tensor_files import Tensors

_RATE = 0.02
_STEPS_PER_EPOCH = 250
_LOSS_LIMIT = 1000
_SCANS_FOR_VOLUMES = 10


class LabellerRecipe:
    """A step takes one patch. Without labelled validation scans, the last weights are kept."""

    def __init__(self, store: Store, settings: NetworkTraining, processes: ProcessGroup) -> None:
        assert settings.labeller_steps
        self._store, self._settings, self._processes = store, settings, processes
        self._numbers = store.labelled("train") + store.labelled(ATLAS)
        self._held_out = affordable(store, store.labelled("val"))
        self._shape, self._steps_taken = patch_shape(store.usual_shape), 0
        epochs = math.ceil(settings.labeller_steps / _STEPS_PER_EPOCH)
        self.plan = Plan(epochs, settings.labeller_steps // epochs, _RATE, settings.seed, _LOSS_LIMIT, charted=False)
        # Distortion slows the learning, so it is strong only where the scans will be seen very often.
        patches = len(self._numbers) * max(math.prod(store.usual_shape) / math.prod(self._shape), 1)
        self._strength = float(np.clip(math.log2(self.plan.steps * processes.size / patches) / 4, 0.5, 1.5))
        with seeded(processes.device, settings.seed):
            self.network = Labeller(len(store.labels))
            self.network.weigh(self._usual_volumes())
        self.network.to(processes.device)

    def optimiser(self) -> Muon:
        return Muon(self.network, outer=(self.network.placing, self.network.head))

    def batches(self, random: np.random.Generator) -> Iterator[StoredScan]:
        numbers = random.choice(self._numbers, self.plan.steps_per_epoch).tolist()
        return prefetched(lambda number: self._store.read(number, with_labels=True), numbers)

    def loss(self, network: nn.Module, batch: StoredScan) -> tuple[Tensor, dict[str, float | None]]:
        device, image = self._processes.device, torch.from_numpy(batch.scan.intensities)[None]
        patch = random_patch(image, _labels_of(batch), self._shape, self._strength)
        wanted = in_cells(patch.labels)
        cells = torch.randperm(len(wanted))[: MOST_LOGITS // (8 * (self.network.count + 1))]
        with mixed_precision(device, self._settings.mixed_precision, on_cpu=True):
            logits = network(patch.image.to(device), patch.places.to(device), cells.to(device))
        loss, self._steps_taken = labelling_loss(logits, wanted[cells].flatten().to(device)), self._steps_taken + 1
        return loss, {"loss": float(loss.detach())}

    def validate(self) -> dict[str, Any]:
        if not self._held_out:
            return {"score": self._steps_taken, "dice": None, "loss": 0.0}
        dice = float(np.mean(self._processes.map(self._dice, self._held_out, silent, "")))
        return {"score": dice, "dice": dice, "loss": 1 - dice}

    def summary(self, row: Mapping[str, Any]) -> str:
        validation = "" if row["val_dice"] is None else f"; validation Dice {row['val_dice']:.3f}"
        return f"the labeller's loss {row['loss']:.4f}{validation}."

    def description(self, best: Mapping[str, Any]) -> dict[str, Any]:
        return {"labels": self.network.count, "scans": len(self._numbers), "dice": best["val_dice"]}

    def state_dict(self) -> Tensors:
        return {"steps": torch.tensor(self._steps_taken)}

    def load_state_dict(self, state: Tensors) -> None:
        self._steps_taken = int(state["steps"])

    def _usual_volumes(self) -> Tensor:
        scans = (self._store.read(number, with_labels=True) for number in self._numbers[:_SCANS_FOR_VOLUMES])
        counts = [_labels_of(scan).flatten().bincount(minlength=len(self._store.labels) + 1) for scan in scans]
        return torch.stack(counts).float().mean(0)[1:]

    def _dice(self, number: int) -> float:
        stored = self._store.read(number, with_labels=True)
        wanted, found = _labels_of(stored).numpy(), self.network.labels_of(stored.scan)
        return float(np.mean([*dice_by_label(wanted, found, shared_labels(wanted, wanted)).values()] or 0))


def labelling_loss(logits: Tensor, wanted: Tensor) -> Tensor:
    """Cross-entropy, and 1 less the mean soft Dice of the labels that are there. `logits` has a row for each voxel."""
    count = logits.shape[1]
    # torch's softmax is slow along a short last axis.
    logs = logits.T.contiguous().log_softmax(0) if count < 16 else logits.log_softmax(1).T
    right, sizes = logs.gather(0, wanted[None])[0], wanted.bincount(minlength=count)
    dice = 2 * logs.new_zeros(count).index_add(0, wanted, right.exp()) / (sizes + logs.exp().sum(1) + 1)
    present = sizes[1:] > 0
    return 1 - (dice[1:] * present).sum() / present.sum().clamp(min=1) - right.mean()


def _labels_of(stored: StoredScan) -> Tensor:
    assert stored.labels is not None
    return torch.from_numpy(stored.labels.astype(np.int16))

"""One step and one validation of a registration network."""

import dataclasses
import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from corelib.curriculum.difficulty import Moments, sensitivity
from corelib.curriculum.plugin import Curriculum
from corelib.curriculum.schedules import PROBING_ENDS
from corelib.geometry.labels import values_at
from corelib.learned.losses import detail_match, diffusion, local_correlation, soft_dice
from corelib.learned.model import FORMAT_VERSION
from corelib.learned.networks import Network
from corelib.learned.pairing import training_pairs, validation_pairs
from corelib.learned.preprocessing import Pair
from corelib.learned.refinement import unmeasured_refinement
from corelib.learned.store import Store, StoredScan
from corelib.learned.warping import jacobian, warp
from corelib.progress import silent
from corelib.quality.overlap import dice_by_label, shared_labels
from corelib.settings.networks import NetworkTraining
from corelib.training.devices import mixed_precision
from corelib.training.loop import Plan
from corelib.training.process_group import ProcessGroup
from corelib.training.streaming import prefetched
from corelib.training.tensor_files import Tensors, prefixed, under

Batch = tuple[StoredScan, StoredScan]

_EXAMPLE_CHECKPOINTS = 8


class RegistrationRecipe:
    """`settings` are resolved. A process keeps the same fixed images throughout, and with them their difficulty."""

    def __init__(self, network: Network, store: Store, settings: NetworkTraining, processes: ProcessGroup) -> None:
        assert settings.epochs
        assert settings.learning_rate
        assert settings.smoothness is not None
        self.network, self.store, self.settings, self._processes = network, store, settings, processes
        self._smoothness, numbers = settings.smoothness, store.numbers("train")
        steps = math.ceil(len(numbers) / processes.size)
        self._fixed_numbers = np.resize(numbers, (steps, processes.size))[:, processes.rank].tolist()
        self.validation_pairs = validation_pairs(store)
        # Similarity and Dice are at most 1, and a diffusion of 100 tears each voxel from its neighbours.
        limit = 100 * (1 + settings.smoothness + settings.dice_weight)
        self.plan = Plan(settings.epochs, steps, settings.learning_rate, settings.seed, limit)
        self._curriculum = Curriculum(
            network,
            steps=self.plan.steps,
            parts=settings.curriculum,
            predict=lambda moving, fixed: self._predict(network, moving, fixed),
            similarity=settings.similarity,
            tolerance_schedule=settings.tolerance_schedule,
            pace=settings.pace,
        )
        # The report shows one scan's difficulty, whatever the curriculum.
        self.example = store.read(self._fixed_numbers[0], with_labels=False).scan
        self.example_moments: Moments | None = None
        probes = np.linspace(0, PROBING_ENDS * self.plan.steps, _EXAMPLE_CHECKPOINTS).round()
        self._example_steps = set(probes.astype(int).tolist())

    def batches(self, random: np.random.Generator) -> Iterator[Batch]:
        pairs = training_pairs(self.store, self._fixed_numbers, random)
        return prefetched(lambda pair: self._read(pair, with_labels=self.settings.dice_weight > 0), pairs)

    def loss(self, network: nn.Module, batch: Batch) -> tuple[Tensor, dict[str, float | None]]:
        curriculum, pair = self._curriculum, self._pair(batch)
        curriculum.step(pair.fixed, batch[0].number)
        self._probe_example()
        moving, fixed = curriculum.blur(pair.moving), curriculum.blur(pair.fixed)
        if self.settings.flip:
            # The field is mirrored back, so that the voxel weights still lie on their voxels.
            mirrored = torch.rand(3) < 0.5
            axes, signs = (2 + mirrored.nonzero()[:, 0]).tolist(), (1 - 2 * mirrored).view(3, 1, 1, 1).to(fixed)
            field = signs * self._predict(network, moving.flip(axes), fixed.flip(axes)).flip(axes)
        else:
            field = self._predict(network, moving, fixed)
        similarity, tolerance = self._similarity(warp(moving, field), fixed) * pair.usable, curriculum.tolerance
        others = self._other_terms(batch, pair, field)
        loss = curriculum.loss(similarity) + others
        mean = float(similarity.detach().mean())
        # Without the hinge and the weights, so that it can be compared across a run and between runs.
        plain = float(others.detach()) + (-mean if self.settings.similarity == "lncc" else mean)
        logged = {"loss": plain, "similarity": mean, "tolerance": tolerance, "idle": curriculum.idle_share}
        if self.settings.pace != "clock":
            logged |= {"blur": curriculum.blur_sigma, "voxel": curriculum.weight_exponent}
        return loss, logged

    def validate(self) -> dict[str, Any]:
        scores = self._processes.map(self._score, self.validation_pairs, silent, "")
        means = {name: float(np.mean([pair[name] for pair in scores])) for name in ("loss", "match", "folded_percent")}
        dice = [pair["dice"] for pair in scores if pair["dice"] is not None and not pair["guessed"]]
        # LNCC would choose an epoch before the labels have had their effect.
        guessed = [pair["dice"] for pair in scores if pair["dice"] is not None]
        return {
            "score": float(np.mean(dice or guessed or means["match"])),
            "dice": float(np.mean(dice)) if dice else None,
            **means,
            "least_match": min(pair["match"] for pair in scores),
        }

    def summary(self, row: Mapping[str, Any]) -> str:
        score = "match" if row["val_dice"] is None else "Dice"
        validation = f"{score} {row['val_score']:.3f}, {row['val_folded_percent']:.3f} % folded"
        return f"loss {row['loss']:.4f}; validation {validation}."

    def description(self, best: Mapping[str, Any]) -> dict[str, Any]:
        return {
            "format_version": FORMAT_VERSION,
            "settings": dataclasses.asdict(self.settings),
            "spacing_mm": self.store.spacing_mm.tolist(),
            "extent_mm": self.store.extent_mm.tolist(),
            "dimensions": self.store.dimensions,
            "refinement": {"kind": unmeasured_refinement(self.settings), "pairs": 0, "dice": None},
            "epoch": best["epoch"],
            "validation": {name: best[f"val_{name}"] for name in ("dice", "match", "least_match", "folded_percent")},
        }

    def state_dict(self) -> Tensors:
        example = {"example": self.example_moments.sums} if self.example_moments else {}
        return prefixed("curriculum", self._curriculum.state_dict()) | example

    def load_state_dict(self, state: Tensors) -> None:
        self._curriculum.load_state_dict(under("curriculum", state))
        self.example_moments = Moments(state["example"]) if "example" in state else None

    def _read(self, numbers: tuple[int, int], *, with_labels: bool) -> Batch:
        fixed, moving = (self.store.read(number, with_labels=with_labels) for number in numbers)
        return fixed, moving

    def _pair(self, batch: Batch) -> Pair:
        fixed, moving = batch
        return Pair.of(fixed.scan, moving.scan, self.store.start(fixed.number, moving.number), self._processes.device)

    def _predict(self, network: nn.Module, moving: Tensor, fixed: Tensor) -> Tensor:
        with mixed_precision(self._processes.device, self.settings.mixed_precision):
            return network(moving, fixed).float()

    def _similarity(self, warped: Tensor, fixed: Tensor) -> Tensor:
        if self.settings.similarity == "mse":
            return (warped - fixed).square()
        return local_correlation(warped, fixed, window=self.settings.window)

    def _other_terms(self, batch: Batch, pair: Pair, field: Tensor) -> Tensor:
        terms = self._smoothness * diffusion(field)
        if self.settings.dice_weight and batch[0].labels is not None and batch[1].labels is not None:
            fixed, moving = (torch.from_numpy(scan.labels).to(field.device).long() for scan in batch)
            dice = soft_dice(fixed, moving, pair.places(field), len(self.store.labels))
            terms = terms + self.settings.dice_weight * (1 - dice)
        return terms

    def _probe_example(self) -> None:
        if round(self._curriculum.fraction * self.plan.steps) in self._example_steps:
            image = torch.from_numpy(self.example.intensities)[None].to(self._processes.device)
            found = sensitivity(self.network, lambda *pair: self._predict(self.network, *pair), image)
            self.example_moments = self.example_moments.including(found) if self.example_moments else Moments.of(found)

    def _score(self, numbers: tuple[int, int]) -> dict[str, Any]:
        fixed, moving = batch = self._read(numbers, with_labels=True)
        pair = self._pair(batch)
        field = self._predict(self.network, pair.moving, pair.fixed)
        warped, dice = warp(pair.moving, field), None
        similarity = (self._similarity(warped, pair.fixed) * pair.usable).mean()
        if fixed.labels is not None and moving.labels is not None:
            moved = values_at(moving.labels, pair.places(field)[0].nan_to_num().cpu().numpy())
            by_label = dice_by_label(fixed.labels, moved, shared_labels(fixed.labels, moving.labels))
            dice = float(np.mean([*by_label.values()])) if by_label else None
        sign = -1 if self.settings.similarity == "lncc" else 1
        return {
            "loss": float(sign * similarity + self._other_terms(batch, pair, field)),
            "match": detail_match(warped, pair.fixed, pair.usable),
            "folded_percent": 100 * float((jacobian(field) <= 0).float().mean()),
            "dice": dice,
            "guessed": not self.store.share_labels(*numbers),
        }

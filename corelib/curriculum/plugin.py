"""The curriculum, for anyone's training loop."""

import logging
import math
from collections import deque
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from corelib.curriculum import schedules
from corelib.curriculum.difficulty import Moments, Predict, cell_side, sensitivity
from corelib.curriculum.filters import blurred, enlarged
from corelib.curriculum.pacing import Plateaus
from corelib.errors import ChronoRegError
from corelib.files import AnyPath
from corelib.settings.checking import checked
from corelib.settings.networks import NetworkTraining, curriculum_parts

_FORMAT_VERSION = 1
_CHECKPOINTS = 4
_RECENT_PAIRS = 100

_log = logging.getLogger(__name__)


class Curriculum:
    """Voxel weights, blur and accuracy tolerance over a run of `steps` steps. Images are (batch, 1, z, y, x).

    `predict(moving, fixed)` returns the field; by default it is the network. `similarity` names the map that `loss`
    is given: "lncc" for any that is better when higher, and "mse" for any that is better when lower. With the `pace`
    "plateau", blur and weights fade as the similarity stops rising, and not by the clock.

        curriculum = Curriculum(network, steps=epochs * len(loader))
        for names, moving, fixed in ...:
            curriculum.step(fixed, names)
            moving, fixed = curriculum.blur(moving), curriculum.blur(fixed)
            field = network(moving, fixed)
            loss = curriculum.loss(local_correlation(warp(moving, field), fixed)) + diffusion(field)
    """

    @checked
    def __init__(
        self,
        network: nn.Module,
        *,
        steps: int,
        parts: str | Iterable[str] = "all",
        predict: Predict | None = None,
        similarity: str = NetworkTraining.similarity,
        tolerance_schedule: str = NetworkTraining.tolerance_schedule,
        pace: str = NetworkTraining.pace,
    ) -> None:
        if steps < 1:
            raise ChronoRegError(f"steps must be at least 1, not {steps}.")
        self._settings = NetworkTraining(similarity=similarity, tolerance_schedule=tolerance_schedule, pace=pace)
        self._plateaus = Plateaus(steps) if pace == "plateau" else None
        self._network, self._predict = network, predict or network
        self._steps, self._parts, self._begun = steps, curriculum_parts(parts), 0
        self._keys: list[str] = []
        self._shape: tuple[int, ...] = ()
        self._moments: dict[str, Moments] = {}
        # For each key: the checkpoint of its latest probe, a checksum of its image, and its visits.
        self._probes: dict[str, Tensor] = {}
        self._recent: deque[tuple[float, bool]] = deque(maxlen=_RECENT_PAIRS)
        self._warned: set[str] = set()

    @property
    def fraction(self) -> float:
        """How much of the run was done before this step."""
        return min(max(self._begun - 1, 0) / self._steps, 1.0)

    @property
    def tolerance(self) -> float | None:
        """The mean similarity at which a pair now counts as good enough, or None if none does."""
        if "tolerance" not in self._parts:
            return None
        if self._settings.tolerance_schedule == "paper":
            return schedules.paper_tolerance(self.fraction)
        least = schedules.calibrated_tolerance(self.fraction, [value for value, _ in self._recent])
        return None if least is None else self._sign * least

    @property
    def blur_sigma(self) -> float:
        """In voxels."""
        if "blur" not in self._parts:
            return 0.0
        return schedules.blur_sigma(0) * self._plateaus.ease if self._plateaus else schedules.blur_sigma(self.fraction)

    @property
    def weight_exponent(self) -> float:
        """How strongly the voxels are weighed, from 0 to 1."""
        if "voxel" not in self._parts or self.fraction < schedules.PROBING_ENDS:
            return 0.0
        return self._plateaus.ease if self._plateaus else schedules.weight_exponent(self.fraction)

    @property
    def idle_share(self) -> float:
        """Of the last 100 pairs, those that were good enough, so that only the regulariser acted."""
        return sum(idle for _, idle in self._recent) / max(len(self._recent), 1)

    @checked
    def step(self, fixed: Tensor, keys: Iterable[Any] | AnyPath | float) -> None:
        """Call it first in each step. `keys` names each fixed image, and a name must always mean the same voxels."""
        listed: Any = keys.tolist() if isinstance(keys, Tensor) else keys
        self._keys = [str(key) for key in np.atleast_1d(listed)]
        if fixed.ndim != 5 or len(fixed) != len(self._keys):
            raise ChronoRegError(
                f"step needs a (batch, channel, z, y, x) tensor and a key for each image, but got the shape "
                f"{tuple(fixed.shape)} and {len(self._keys)} keys."
            )
        self._begun, self._shape = self._begun + 1, tuple(fixed.shape[2:])
        if "voxel" in self._parts and self.fraction < schedules.PROBING_ENDS:
            for key, image in zip(self._keys, fixed.split(1), strict=True):
                self._probe(key, image)

    @checked
    def blur(self, image: Tensor) -> Tensor:
        return blurred(image, self.blur_sigma)

    @checked
    def loss(self, similarity: Tensor) -> Tensor:
        """The number to minimise, from the similarity at each voxel of the fixed images."""
        if not self._keys:
            raise ChronoRegError("Call step(fixed, keys) before loss.")
        if (*similarity.shape[:1], *similarity.shape[2:]) != (len(self._keys), *self._shape):
            raise ChronoRegError(
                f"loss needs a value for each voxel of the fixed images, not the shape {tuple(similarity.shape)}. "
                "Do not average the similarity first."
            )
        scores = self._sign * similarity.float()
        plain = weighted = scores.flatten(1).mean(1)
        if exponent := self.weight_exponent:
            weights = torch.cat([self._weights(key, exponent, scores.device) for key in self._keys])
            weighted = (weights * scores).flatten(1).mean(1)
        if self._plateaus:
            self._plateaus.add(float(plain.detach().mean()))
        if "tolerance" not in self._parts:
            return -weighted.mean()
        return self._hinged(plain.detach(), weighted).mean()

    def difficulty(self, key: Any) -> Tensor | None:
        """The variance of gradients on that image's cells, or None before its second probe."""
        return self._moments[str(key)].difficulty if str(key) in self._moments else None

    def state_dict(self) -> dict[str, Tensor]:
        return {
            "format_version": torch.tensor(_FORMAT_VERSION),
            "begun": torch.tensor(self._begun),
            "recent": torch.tensor(list(self._recent), dtype=torch.float64).reshape(-1, 2),
            **{f"moments/{key}": moments.sums for key, moments in self._moments.items()},
            **{f"probes/{key}": probe for key, probe in self._probes.items()},
            **({"plateaus": self._plateaus.state()} if self._plateaus else {}),
        }

    @checked
    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        if state["format_version"] > _FORMAT_VERSION:
            raise ChronoRegError("This curriculum was saved by a newer ChronoReg.", "Upgrade ChronoReg.")
        if ("plateaus" in state) != bool(self._plateaus):
            raise ChronoRegError(f"This curriculum was saved with another pace than {self._settings.pace}.")
        if self._plateaus:
            self._plateaus.restore(state["plateaus"])
        keys = [name.removeprefix("probes/") for name in state if name.startswith("probes/")]
        self._begun = int(state["begun"])
        self._recent = deque(((value, bool(idle)) for value, idle in state["recent"].tolist()), _RECENT_PAIRS)
        self._moments = {key: Moments(state[f"moments/{key}"].cpu()) for key in keys}
        self._probes = {key: state[f"probes/{key}"].cpu() for key in keys}

    @property
    def _sign(self) -> int:
        return 1 if self._settings.similarity == "lncc" else -1

    def _probe(self, key: str, image: Tensor) -> None:
        checkpoint, earlier = int(_CHECKPOINTS * self.fraction / schedules.PROBING_ENDS), self._probes.get(key)
        visits = 1 if earlier is None else int(earlier[2]) + 1
        # A probe costs two thirds of a step, so after the second, every other visit goes without.
        if earlier is not None and (earlier[0] == checkpoint or visits % 2):
            self._probes[key] = earlier + torch.tensor([0, 0, 1])
            return
        values = image.detach().flatten().float()
        checksum = float((values.abs() * torch.arange(len(values), device=values.device).sqrt()).mean())
        if earlier is not None and not math.isclose(earlier[1], checksum, rel_tol=1e-5):
            raise ChronoRegError(
                f"The key {key!r} now names other voxels than before.",
                "Give each fixed image a key of its own, and pass it to step before any augmentation.",
            )
        found = sensitivity(self._network, self._predict, image)
        self._moments[key] = Moments.of(found) if earlier is None else self._moments[key].including(found)
        self._probes[key] = torch.tensor([checkpoint, checksum, visits], dtype=torch.float64)

    def _weights(self, key: str, exponent: float, device: torch.device) -> Tensor:
        if (difficulty := self.difficulty(key)) is None:
            self._warn_once(
                "Some images were not seen twice in the first fifth of the run, so their voxels weigh the same. "
                "Voxel weights need at least 10 epochs."
            )
            return torch.ones(1, 1, *self._shape, device=device)
        cells = torch.from_numpy(schedules.first_weights(difficulty.numpy())).to(device) ** exponent
        weights = enlarged(cells[None, None], self._shape, cell_side(self._shape))
        return weights / weights.mean()

    def _hinged(self, plain: Tensor, weighted: Tensor) -> Tensor:
        """Equations 11 and 12. The gate looks at the plain mean, which the weights must not move."""
        tolerance = self.tolerance
        enough = math.inf if tolerance is None else self._sign * tolerance
        self._recent.extend((value, value >= enough) for value in plain.tolist() if math.isfinite(value))
        if len(self._recent) == _RECENT_PAIRS and self.idle_share > 0.5:
            has_other = self._settings.tolerance_schedule == "paper"
            self._warn_once(
                "Most pairs already meet the tolerance, so they teach nothing and the regulariser shrinks the field. "
                f"Leave tolerance out of the curriculum{', or take its calibrated schedule' if has_other else ''}."
            )
        return -weighted if tolerance is None else (plain < enough) * (enough - weighted)

    def _warn_once(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            _log.warning("%s", message)

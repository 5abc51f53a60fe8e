"""Trained networks, with what they must remember of their training."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from corelib.errors import ChronoRegError
from corelib.files import AnyPath
from corelib.geometry.arrays import finite_array
from corelib.longitudinal.networks import PaIRNet, build_network
from corelib.longitudinal.viewport import Viewport
from corelib.results.names import MODEL_FILE
from corelib.settings.checking import checked
from corelib.settings.comparison import ComparisonTraining
from corelib.training.folder import read_model
from corelib.training.tensor_files import Tensors, under

KIND = "comparison"


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Model:
    """Its score is the mean over `networks`, one for each fold. `description` is the content of model.json."""

    networks: Sequence[PaIRNet]
    description: Mapping[str, Any]

    def __repr__(self) -> str:
        return f"Model({len(self.networks)} x {self.description['settings']['backbone']})"


def viewport_of(model: Model) -> Viewport:
    record = model.description["frame"]
    return Viewport(
        **{**record, "shape": tuple(record["shape"]), "window": record["window"] and tuple(record["window"])}
    )


def description_of(
    settings: ComparisonTraining, viewport: Viewport, members: Sequence[Mapping[str, Any]], *, supervised: bool
) -> dict[str, Any]:
    """`doubts` is what its evaluation warned of, and `usual_change` the median score of a held-out pair."""
    return {
        "settings": dataclasses.asdict(settings),
        "frame": dataclasses.asdict(viewport),
        "supervised": supervised,
        "networks": list(members),
        "usual_change": 0.0,
        "doubts": ["This model's training did not finish, so it was never tested."],
    }


def scores_of(network: PaIRNet, images: Tensor, *, flip: bool) -> np.ndarray:
    """With `flip`, the mean of each image and its mirror image."""
    with torch.no_grad():
        views = [images, images.flip(-1)] if flip else [images]
        return torch.stack([network.score(view).double() for view in views]).mean(0).cpu().numpy()


def assembled(description: Mapping[str, Any], weights: Tensors) -> Model:
    settings, viewport = ComparisonTraining(**description["settings"]), description["frame"]
    with torch.random.fork_rng([]):
        networks = [
            build_network(settings, len(viewport["shape"]), viewport["channels"]) for _ in description["networks"]
        ]
    for number, network in enumerate(networks):
        network.eval().requires_grad_(False).load_state_dict(under(str(number), weights))
    return Model(networks=networks, description=description)


@checked
def load(folder: AnyPath) -> Model:
    """The model that `train` or `chronoreg train-comparison` wrote.

    comparison = corelib.longitudinal.compare(corelib.longitudinal.load("model"), [first, second])
    """
    description, weights = read_model(folder, KIND)
    try:
        model = assembled(description, weights)
        viewport = viewport_of(model)
        low, high = viewport.window or (0, 1)
        sizes = [
            *viewport.shape,
            viewport.usual_length,
            1 if viewport.pixel_mm is None else viewport.pixel_mm,
            high - low,
        ]
        if finite_array("frame", sizes, (None,)).min() <= 0 or description["usual_change"] < 0 or not model.networks:
            raise ChronoRegError("a number is out of range")
        if not isinstance(description["doubts"], list) or not isinstance(description["supervised"], bool):
            raise ChronoRegError("an entry has the wrong type")
    except (ValueError, KeyError, TypeError) as error:
        raise ChronoRegError(f"{folder}: Its {MODEL_FILE} is damaged ({error}).", "Copy the folder again.") from error
    except RuntimeError as error:
        raise ChronoRegError(f"{folder}: Its weights do not fit its {MODEL_FILE}.", "Copy the folder again.") from error
    return model

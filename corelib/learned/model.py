"""A trained network, with what it must remember of its training."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch

from corelib.errors import ChronoRegError
from corelib.files import AnyPath
from corelib.geometry.arrays import Doubles, finite_array
from corelib.learned.networks import Network, build_network
from corelib.results.names import MODEL_FILE
from corelib.settings.checking import checked
from corelib.settings.networks import NetworkTraining
from corelib.training.folder import read_model

KIND = "registration"


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Model:
    """`description` is the content of model.json. Pass the model to `corelib.register`."""

    network: Network
    description: Mapping[str, Any]

    def __repr__(self) -> str:
        return f"Model({self.settings.size} {self.settings.network})"

    @property
    def settings(self) -> NetworkTraining:
        return NetworkTraining(**self.description["settings"])

    @property
    def spacing_mm(self) -> Doubles:
        return finite_array("spacing_mm", self.description["spacing_mm"], (3,))


@checked
def load(folder: AnyPath) -> Model:
    """The best model of a training, finished or not.

    result = corelib.register(fixed, moving, model=corelib.curriculum.load("model"))
    """
    description, weights = read_model(folder, KIND)
    try:
        settings = NetworkTraining(**description["settings"])
        sizes = finite_array("sizes", [description["spacing_mm"], description["extent_mm"]], (2, 3))
        if sizes.min() <= 0 or not 0 <= description["validation"]["least_match"] <= 1 or description["epoch"] < 0:
            raise ChronoRegError("a number is out of range")
    except (ChronoRegError, KeyError, TypeError) as error:
        raise ChronoRegError(f"{folder}: Its {MODEL_FILE} is damaged ({error}).", "Copy the folder again.") from error
    with torch.random.fork_rng([]):
        network = build_network(settings.network, size=settings.size, fold_free=settings.fold_free)
    try:
        network.load_state_dict(weights)
    except RuntimeError as error:
        raise ChronoRegError(
            f"{folder}: Its weights are not those of a {settings.size} {settings.network}.", "Copy the folder again."
        ) from error
    return Model(network=network.eval(), description=description)

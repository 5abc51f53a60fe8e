"""A trained network, with what it must remember of its training."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch

from corelib.errors import ChronoRegError
from corelib.files import AnyPath
from corelib.geometry.arrays import Doubles, finite_array
from corelib.learned.labelling.labeller import MOST_LABELS, Labeller
from corelib.learned.networks import Network, build_network
from corelib.learned.refinement import INTENSITIES, NONE, refinements_for
from corelib.results.names import MODEL_FILE
from corelib.settings.checking import checked
from corelib.settings.networks import NetworkTraining
from corelib.training.folder import read_model
from corelib.training.tensor_files import under

KIND = "registration"
# Format 2 added the labeller, the choice of refinement and 2D images.
FORMAT_VERSION = 2
LABELLER = "labeller"


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Model:
    """`description` is the content of model.json. Pass the model to `corelib.register`."""

    network: Network
    description: Mapping[str, Any]
    _labeller: Labeller | None = None

    def __repr__(self) -> str:
        return f"Model({self.settings.size} {self.settings.network})"

    @property
    def settings(self) -> NetworkTraining:
        return NetworkTraining(**self.description["settings"])

    @property
    def spacing_mm(self) -> Doubles:
        return finite_array("spacing_mm", self.description["spacing_mm"], (3,))

    @property
    def refinement(self) -> str:
        """What `refine=True` does with this model."""
        return self.description.get("refinement", {"kind": INTENSITIES})["kind"]

    @property
    def _dimensions(self) -> int:
        return self.description.get("dimensions", 3)


@checked
def load(folder: AnyPath) -> Model:
    """The best model of a training, finished or not.

    result = corelib.register(fixed, moving, model=corelib.curriculum.load("model"))
    """
    description, weights = read_model(folder, KIND, FORMAT_VERSION)
    try:
        settings = NetworkTraining(**description["settings"])
        sizes = finite_array("sizes", [description["spacing_mm"], description["extent_mm"]], (2, 3))
        if sizes.min() <= 0 or not 0 <= description["validation"]["least_match"] <= 1 or description["epoch"] < 0:
            raise ChronoRegError("a number is out of range")
        with torch.random.fork_rng([]):
            network = build_network(settings.network, size=settings.size, fold_free=settings.fold_free)
            labeller = _untrained_labeller(description[LABELLER]["labels"]) if LABELLER in description else None
        model = Model(network=network.eval(), description=description, _labeller=labeller)
        if model.refinement not in (NONE, *refinements_for(has_labeller=labeller is not None)):
            raise ChronoRegError(f"it cannot be refined by {model.refinement}")
    except (ChronoRegError, KeyError, TypeError) as error:
        raise ChronoRegError(f"{folder}: Its {MODEL_FILE} is damaged ({error}).", "Copy the folder again.") from error
    try:
        network.load_state_dict({name: value for name, value in weights.items() if not name.startswith(LABELLER)})
        if labeller:
            labeller.load_state_dict(under(LABELLER, weights))
    except RuntimeError as error:
        raise ChronoRegError(
            f"{folder}: Its weights are not those of a {settings.size} {settings.network}.", "Copy the folder again."
        ) from error
    return model


def _untrained_labeller(count: object) -> Labeller:
    if not isinstance(count, int) or not 0 < count < MOST_LABELS:
        raise ChronoRegError("its number of labels is out of range")
    return Labeller(count).eval()

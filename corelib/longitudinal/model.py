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
from corelib.longitudinal.covariates import Covariate
from corelib.longitudinal.deformation import FEATURES, stored_aligner
from corelib.longitudinal.differences import KINDS
from corelib.longitudinal.networks import PaIRNet, build_network
from corelib.longitudinal.viewport import Viewport, viewport_from
from corelib.results.names import MODEL_FILE
from corelib.settings.checking import checked
from corelib.settings.comparison import ComparisonTraining
from corelib.settings.flow import FeatureParameters, overridden
from corelib.training.folder import read_model
from corelib.training.tensor_files import Tensors, under

KIND = "comparison"
_FORMAT_VERSION = 2


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Model:
    """Its score is the mean over `networks`, one for each fold. `description` is the content of model.json."""

    networks: Sequence[PaIRNet]
    description: Mapping[str, Any]

    def __repr__(self) -> str:
        return f"Model({len(self.networks)} x {self.description['settings']['backbone']})"


def viewport_of(model: Model) -> Viewport:
    return viewport_from(model.description["frame"])


def mixes_of(model: Model) -> list[Mapping[str, Any]]:
    """For each network: the `window` that replaces the frame's, and the `weights` of each part of its fold's score."""
    return model.description.get("mixes") or [{"window": None, "weights": {"network": [1.0]}}] * len(model.networks)


def weights_of(model: Model, part: str) -> Any:
    """An array with the mean over the folds, or None where none uses this part."""
    used = [mix["weights"][part] for mix in mixes_of(model) if part in mix["weights"]]
    return np.sum(used, 0) / len(model.networks) if used else None


def covariates_of(model: Model) -> list[Covariate]:
    return [Covariate(**record) for record in model.description.get("covariates", ())]


def is_calibrated(model: Model) -> bool:
    """Then an image's gain and offset count."""
    return bool(viewport_of(model).window) or weights_of(model, "brightness") is not None


def of_fold(model: Model, fold: int) -> Model:
    """The part that was tested in this fold, counted from 0."""
    mix, description = mixes_of(model)[fold], dict(model.description)
    description |= {"mixes": [mix]} | ({} if "deformation" in mix["weights"] else {"deformation": None})
    return Model(networks=[model.networks[fold]], description=description)


def description_of(
    settings: ComparisonTraining, viewport: Viewport, members: Sequence[Mapping[str, Any]], *, supervised: bool
) -> dict[str, Any]:
    """`doubts` is what its evaluation warned of, and `usual_change` the median score of a held-out pair."""
    return {
        "format_version": _FORMAT_VERSION,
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
    description, weights = read_model(folder, KIND, _FORMAT_VERSION)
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
        _check_parts(model)
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise ChronoRegError(f"{folder}: Its {MODEL_FILE} is damaged ({error}).", "Copy the folder again.") from error
    except RuntimeError as error:
        raise ChronoRegError(f"{folder}: Its weights do not fit its {MODEL_FILE}.", "Copy the folder again.") from error
    return model


def _check_parts(model: Model) -> None:
    """Those that came with format 2."""
    description, covariates = model.description, covariates_of(model)
    widths = [sum(len(one.levels) or 1 for one in covariates if one.changes == changes) for changes in (True, False)]
    counts = {"network": 1, "brightness": 1, "deformation": FEATURES, "covariates": widths[0] * (1 + widths[1])}
    for mix, _ in zip(mixes_of(model), model.networks, strict=True):
        finite_array("window", mix["window"] or (0, 1), (2,))
        for part in {"network", *mix["weights"]}:
            finite_array(part, mix["weights"][part], (counts[part],))
    if weights_of(model, "deformation") is not None or description.get("deformation"):
        overridden(FeatureParameters(), stored_aligner(description["deformation"]).parameters)
        finite_array("probe", [description["deformation"]["probe"], weights_of(model, "deformation")], (2, FEATURES))
    if looks := description.get("looks"):
        finite_array("looks", [looks["mean"], *looks["precision"]], (len(looks["mean"]) + 1, len(looks["mean"])))
        finite_array("limit", [looks["limit"]], (1,))
    if limits := description.get("limits"):
        prominence = [limits["prominence"][kind] for kind in KINDS]
        if finite_array("limits", [limits["likeness"], limits["gain"], *prominence], (None,))[1:].min() <= 0:
            raise ChronoRegError("a limit is not positive")

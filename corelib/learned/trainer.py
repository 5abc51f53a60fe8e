"""Training a registration network on a cohort."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from corelib.curriculum.difficulty import cell_side
from corelib.curriculum.filters import enlarged
from corelib.errors import ChronoRegError
from corelib.files import AnyPath
from corelib.geometry import Volume
from corelib.geometry.volume import adopt_volume
from corelib.learned.choosing import chosen_refinement
from corelib.learned.evaluation import PairScore, score_pair
from corelib.learned.footprint import training_bytes
from corelib.learned.inspection import ATLAS, Member, cohort_digest, inspect_cohort
from corelib.learned.labelling.recipe import LabellerRecipe
from corelib.learned.labelling.stage import Companion, with_labeller
from corelib.learned.model import KIND, Model
from corelib.learned.networks import build_network
from corelib.learned.pairing import evaluation_pairs
from corelib.learned.preprocessing import network_grid, sizes, usual_spacing
from corelib.learned.recipe import RegistrationRecipe
from corelib.learned.store import Store
from corelib.preprocessing.cohort import CohortRow
from corelib.progress import Progress, portion, silent
from corelib.settings.checking import check_options, checked
from corelib.settings.declaring import options_of
from corelib.settings.networks import NetworkTraining
from corelib.training.devices import needing_memory
from corelib.training.folder import Checkpoint, History, ModelFolder
from corelib.training.loop import Run, best_row, seeded
from corelib.training.process_group import ProcessGroup, joined
from corelib.training.rows import require_rows

_MOST_VOXELS = {"small": 2**20, "full": 160 * 192 * 224}
_LESS_MEMORY = "Choose a coarser spacing, activation checkpointing or a smaller network."

_log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True, repr=False)
class Training:
    """`history` has a row for each validation, the first from before training. `test` has a score for each pair."""

    model: Model
    history: History
    test: list[PairScore]
    _members: list[Member]
    _example: Volume
    _difficulty: Volume | None
    _processes: ProcessGroup


@checked
def train(
    cohort: Sequence[CohortRow],
    out: AnyPath,
    *,
    atlas: CohortRow | None = None,
    overwrite: bool = False,
    progress: Progress | None = None,
    **settings: Any,
) -> Training:
    """Train, write the model to the folder `out`, and score it on the test split. The same call resumes.

    `settings` are the options of `chronoreg train-registration`. `progress(fraction, activity)` cancels by raising.

        training = corelib.curriculum.train(corelib.read_cohort("cohort.csv"), "model", epochs=20)
    """
    # The curriculum may be a list, and checks itself.
    check_options(settings | {"curriculum": ""}, options_of(NetworkTraining))
    chosen, progress = NetworkTraining(**settings), progress or silent
    require_rows(cohort)
    folder = ModelFolder(out, KIND, overwrite=overwrite)
    with joined(chosen.device) as processes:
        members = inspect_cohort(cohort, atlas, chosen.seed, processes, portion(progress, 0, 0.02))
        is_older = bool(folder.begun_with("dice_weight")) and folder.begun_with("labeller_steps") is None
        chosen = chosen.resolved(_count_trainable(members, chosen), begun_without_labeller=is_older)
        if hint := unused_labels(members, chosen):
            _log.info("%s", hint)
        grids = [member.facts.grid for member in members if member.split == "train"]
        spacing = (
            np.full(3, chosen.spacing_mm) if chosen.spacing_mm else usual_spacing(grids, _MOST_VOXELS[chosen.size])
        )
        checkpoint = folder.resume(chosen, cohort_digest(members), processes.size)
        largest = network_grid(max(grids, key=lambda grid: math.prod(grid.extent_mm)), spacing)

        with (
            needing_memory(processes.device, training_bytes(chosen, largest), "This training", _LESS_MEMORY),
            folder.scratch(processes) as scratch,
        ):
            store = Store(members, spacing, scratch)
            store.fill(chosen.init, processes, portion(progress, 0.02, 0.06))
            recipe = _recipe(store, chosen, processes)
            model, history = _fitted(recipe, folder, checkpoint, processes, portion(progress, 0.06, 0.95))
        test = _tested(model, store, processes, portion(progress, 0.95, 1))
        if best_row(history)["val_score"] <= history[0]["val_score"]:
            _log.warning("On the validation pairs, the network is no better than the start alone. Train for longer.")
    example = adopt_volume(recipe.example.intensities, recipe.example.grid)
    return Training(
        model=model,
        history=history,
        test=test,
        _members=members,
        _example=example,
        _difficulty=_difficulty(recipe),
        _processes=processes,
    )


def unused_labels(members: Sequence[Member], settings: NetworkTraining) -> str | None:
    """What training on them might gain, if there are some."""
    count = sum(member.split == "train" and bool(member.facts.labels) for member in members)
    if settings.dice_weight or count < 2:
        return None
    return (
        f"{count} training scans have labels, which are not trained on. On hippocampi and whole brains, "
        "--dice-weight 1 with --refine raised the Dice of such labels by 0.04 to 0.08 over a model without them."
    )


def _fitted(
    recipe: RegistrationRecipe,
    folder: ModelFolder,
    checkpoint: Checkpoint | None,
    processes: ProcessGroup,
    progress: Progress,
) -> tuple[Model, History]:
    """Any labeller, then the network, then the choice of its refinement."""
    store, keeper, begins = recipe.store, Companion(folder), 0.0
    if recipe.settings.labeller_steps:
        labelling, begins = LabellerRecipe(store, recipe.settings, processes), 0.5
        keeper, checkpoint = with_labeller(labelling, folder, checkpoint, processes, portion(progress, 0, 0.48))
        store.guess_labels(labelling.network.labels_of, processes, portion(progress, 0.48, begins))
    run = Run(recipe, recipe.plan, keeper, processes)
    history = run.fit(checkpoint, portion(progress, begins, 0.95), keeper.seconds)
    description = {**recipe.description(best_row(history)), **keeper.description}
    model = Model(network=recipe.network, description=description, _labeller=keeper.labeller)
    refinement = chosen_refinement(model, store, recipe.validation_pairs, processes, portion(progress, 0.95, 1))
    model = replace(model, description=description | {"refinement": refinement})
    if processes.is_main:
        keeper.publish(model.network.state_dict(), model.description)
    return model, history


def _count_trainable(members: Sequence[Member], settings: NetworkTraining) -> int:
    training = [member for member in members if member.split == "train"]
    partners = [member for member in members if member.split == ATLAS]
    if len(training) + len(partners) < 2 or not training:
        raise ChronoRegError(
            f"The cohort has {len(training)} training images. It needs at least two, or one and an atlas."
        )
    labelled = sum(bool(member.facts.labels) for member in training)
    if settings.dice_weight and not (labelled and partners[0].facts.labels if partners else labelled > 1):
        raise ChronoRegError(
            "The Dice term needs labels for both images of a pair.", "Add them, or set its weight to 0."
        )
    return len(training)


def _recipe(store: Store, settings: NetworkTraining, processes: ProcessGroup) -> RegistrationRecipe:
    with seeded(processes.device, settings.seed):
        network = build_network(settings.network, size=settings.size, fold_free=settings.fold_free)
    network.recompute_activations(settings.activation_checkpointing)
    _log.info(
        "Training a %s %s on %s: %d images, %d for validation and %d for the test, with voxels of %s mm.",
        settings.size,
        settings.network,
        processes.device.type,
        *(len(store.numbers(split)) for split in ("train", "val", "test")),
        sizes(store.spacing_mm[: store.dimensions]),
    )
    return RegistrationRecipe(network.to(processes.device), store, settings, processes)


def _tested(model: Model, store: Store, processes: ProcessGroup, progress: Progress) -> list[PairScore]:
    """A pair that cannot be registered must not cost the whole training its report."""

    def score(pair: tuple[int, int]) -> PairScore | str:
        fixed, moving = (store.members[number].row for number in pair)
        try:
            return score_pair(model, fixed, moving, processes.device)
        except ChronoRegError as error:
            return f"The test pair {fixed.subject} and {moving.subject} is left out of the figures. {error}"

    scores = processes.map(score, evaluation_pairs(store), progress, "Testing")
    for failure in (found for found in scores if isinstance(found, str)):
        _log.warning("%s", failure)
    return [found for found in scores if isinstance(found, PairScore)]


def _difficulty(recipe: RegistrationRecipe) -> Volume | None:
    cells, grid = recipe.example_moments.difficulty if recipe.example_moments else None, recipe.example.grid
    if cells is None:
        return None
    return adopt_volume(enlarged(cells[None, None], grid.shape, cell_side(grid.shape)).numpy(), grid)

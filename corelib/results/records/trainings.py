"""The records of trainings, and of a comparison."""

from collections.abc import Iterator
from dataclasses import dataclass

from corelib.results import names
from corelib.results.records.base import ENDING, Block, Record


def duration_in_words(seconds: float) -> str:
    return f"{max(seconds, 1):.0f} s" if seconds < 90 else f"{seconds / 60:.1f} min"


@dataclass(frozen=True, kw_only=True)
class TrainingRecord(Record):
    task = "train"
    FILES = (names.CHECKPOINT_FILE, names.MODEL_FILE, names.WEIGHTS_FILE, names.HISTORY_FILE, names.TEST_FILE, *ENDING)
    PROGRESS_FILE = names.CHECKPOINT_FILE
    AFTER_INTERRUPT = "Any checkpoint is kept. Run the same command to resume."

    processes: int
    test: Block | None


@dataclass(frozen=True, kw_only=True)
class NetworkRecord(TrainingRecord):
    task = "train-registration"

    splits: dict[str, list[str]]
    spacing_mm: list[float]
    best_epoch: int
    validation: Block
    labeller: Block | None = None
    refinement: Block | None = None
    hint: str | None = None

    @property
    def advice(self) -> str:
        """Whether to register with this model or with untrained optical flow."""
        gain = self.test and self.test.get("over_flow")
        if not (gain and self.test and self.refinement):
            return "Only test pairs with labels can tell whether this model is better than untrained optical flow."
        model = "the model" + (" without --refine" if self.refinement["kind"] == "none" else " with --refine")
        flow, (low, high) = "optical flow with --init affine", gain["interval"] or (gain["mean"], gain["mean"])
        doubt = f" (95 %: {low:+.3f} to {high:+.3f})" if gain["interval"] else ", in too few pairs to be sure"
        figure = f"the model's Dice differs from the flow's by {gain['mean']:+.3f}{doubt}."
        if low <= 0 <= high:
            return f"Use {flow}, since {model} is not clearly better: {figure}"
        return f"Use {model if low > 0 else flow}: {figure}"

    def _lines(self) -> Iterator[str]:
        yield (
            f"Trained in {duration_in_words(self.seconds['train'])} on {self.device}; "
            f"the model is that of epoch {self.best_epoch} of {self.settings['epochs']}."
        )
        if not self.test:
            yield "There are no test pairs, so the model was not tested."
        else:
            yield from self._test_lines(self.test)
        if self.hint:
            yield self.hint

    def _test_lines(self, test: Block) -> Iterator[str]:
        if dice := test["dice"]:
            flow = f"; untrained optical flow {dice['flow']['mean']:.3f}" if "flow" in dice else ""
            yield (
                f"Test Dice: {dice['network']['mean']:.3f}; with refinement {dice['refined']['mean']:.3f}; "
                f"after the start alone {dice['start']['mean']:.3f}{flow}."
            )
        yield f"Folded voxels: {test['folded_percent']['network']:.3f} %. Test pairs: {test['pairs']}."
        if "over_flow" in test:
            yield self.advice


@dataclass(frozen=True, kw_only=True)
class PairnetRecord(TrainingRecord):
    task = "train-comparison"

    images: int
    folds: list[Block]
    frame: Block

    def _lines(self) -> Iterator[str]:
        folds = f", cross-validated in {len(self.folds)} folds" if len(self.folds) > 1 else ""
        yield f"Trained in {duration_in_words(self.seconds['train'])} on {self.device}{folds}."
        if test := self.test:
            yield f"In order: {_figure(test['accuracy'], '.1%')} of {test['pairs']} pairs of held-out subjects."
            if untrained := test["rivals"].get("untrained"):
                which = "the same pairs" if untrained["pairs"] == test["pairs"] else f"{untrained['pairs']} of them"
                yield f"With no training: {_figure(untrained['accuracy'], '.1%')} of {which}."
            yield f"AUC {_figure(test['auc'], '.3f')}; r {_figure(test['r'], '.3f')}."


def _figure(figure: Block, form: str) -> str:
    interval = " (95 %: {:{form}} to {:{form}})".format(*figure["interval"], form=form) if figure["interval"] else ""
    return "not measured" if figure["value"] is None else f"{figure['value']:{form}}{interval}"


@dataclass(frozen=True, kw_only=True)
class ComparisonRecord(Record):
    task = "compare"
    FILES = (names.SCORES_FILE, "change_#.nrrd", *ENDING)

    supervised: bool
    usual_change: float
    scores: list[float]

    def _lines(self) -> Iterator[str]:
        for image, score in zip(self.inputs["images"], self.scores, strict=True):
            yield f"{image['name']}: {score:+.4g}"

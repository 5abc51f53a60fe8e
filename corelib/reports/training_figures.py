"""The pictures of a training."""

from collections.abc import Mapping

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure

from corelib.curriculum import schedules
from corelib.geometry import Volume
from corelib.geometry.arrays import Doubles
from corelib.learned.trainer import Training
from corelib.reports.canvas import ColourScale, picture_uri, plane_row, washed
from corelib.reports.figures import WIDTH_INCHES, curve, epoch_panels
from corelib.reports.planes import planes_through, sample
from corelib.settings.networks import curriculum_parts

_STAGES = {"After the start": "0.6", "Network": "tab:blue", "Refined": "tab:orange", "Optical flow": "tab:green"}
_MOST_NAMED_LABELS = 40


def curves_figure(training: Training) -> Figure:
    figure, (loss, score, folding) = epoch_panels(3)
    curve(loss, training.history, "loss", "Training", "tab:blue")
    curve(loss, training.history, "val_loss", "Validation", "tab:orange")
    loss.set_title("Loss")
    curve(score, training.history, "val_score", None, "tab:orange")
    score.set_title("Validation match" if training.history[0]["val_dice"] is None else "Validation Dice")
    score.axvline(training.model.description["epoch"], color="0.4", linestyle=":", label="The model")
    curve(folding, training.history, "val_folded_percent", None, "tab:orange")
    folding.set(title="Folded voxels in validation (%)", ylim=(0, max(folding.get_ylim()[1], 0.01)))
    for axes in (loss, score):
        axes.legend(frameon=False)
    return figure


def schedules_figure(training: Training) -> Figure:
    parts, epochs = curriculum_parts(training.model.settings.curriculum), training.history[-1]["epoch"]
    figure, panels = epoch_panels(len(parts) + ("tolerance" in parts))
    fractions = np.linspace(0, 1, 501)
    by_clock = {"voxel": schedules.weight_exponent, "blur": schedules.blur_sigma}
    for part, axes in zip(parts, panels, strict=False):
        if part in training.history[-1]:
            curve(axes, training.history, part, None, "tab:blue")
        elif part in by_clock:
            axes.plot(fractions * epochs, [*map(by_clock[part], fractions)])
        if part == "voxel":
            axes.axvspan(0, schedules.PROBING_ENDS * epochs, color="0.9", label="Probing")
            axes.set_title("Strength of the voxel weights")
            axes.legend(frameon=False, loc="upper right")
        elif part == "blur":
            axes.set_title("Blur (sigma in voxels)")
        else:
            curve(axes, training.history, "similarity", "Reached", "tab:blue")
            curve(axes, training.history, "tolerance", "Tolerance", "tab:red")
            axes.set_title(f"Mean {training.model.settings.similarity.upper()}")
            axes.legend(frameon=False)
            curve(panels[-1], training.history, "idle", None, "tab:red")
            panels[-1].set(title="Share of idle pairs", ylim=(0, None))
    return figure


def difficulty_picture(image: Volume, difficulty: Volume) -> str:
    """As a data URI."""
    top = float(np.percentile(difficulty.array, 99.5)) or 1.0
    planes, pictures = planes_through(image.grid, image.grid.centre_mm), []
    scale = ColourScale(colormaps["plasma"](range(256)), {0: "Easy", 1: "Hard"})
    for plane in planes:
        values = (sample(difficulty.array, image.grid, plane.points_mm) / top).clip(0, 1)
        pictures.append(washed(sample(image.array, image.grid, plane.points_mm), scale.of(values), 0.8 * values))
    return picture_uri(plane_row(planes, pictures, scale))


def labels_figure(by_label: Mapping[int, Doubles]) -> Figure:
    """Each label has a row for each pair, and a column for each stage."""
    figure = Figure((WIDTH_INCHES, 3.2), layout="constrained")
    axes, labels = figure.subplots(), sorted(by_label, key=lambda label: -by_label[label][:, 1].mean())
    named = len(labels) <= _MOST_NAMED_LABELS
    for stage, (name, colour) in enumerate(_STAGES.items()):
        places = np.arange(len(labels)) + 0.2 * (stage - 1.5) * named
        axes.scatter(
            places, [by_label[label][:, stage].mean() for label in labels], 30 if named else 9, colour, label=name
        )
        for place, label in zip(places, labels if named else [], strict=False):
            axes.scatter([place] * len(by_label[label]), by_label[label][:, stage], 5, colour, alpha=0.4, linewidths=0)
    axes.set_xticks(range(len(labels) * named), labels=[str(label) for label in labels] * named)
    axes.set(xlabel="Labels, from best to worst", ylabel="Dice", xlim=(-0.7, len(labels) - 0.3))
    figure.legend(loc="outside right upper", frameon=False)
    return figure

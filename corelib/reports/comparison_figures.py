"""The pictures of change over time."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib import cm, colors, ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from corelib.geometry import Volume
from corelib.longitudinal import Prediction
from corelib.longitudinal.viewport import measured
from corelib.preprocessing.picture import Floats, Picture, as_picture
from corelib.reports.figures import WIDTH_INCHES, curve, epoch_panels

_COLUMNS = 6
_MOST_INCHES = 7
_MOST_PIXELS = 500
_MAP_COLOURS = "autumn"


def curves_figure(history: Sequence[Mapping[str, Any]], folds: Sequence[Mapping[str, Any]]) -> Figure:
    """The run that was kept of each fold."""
    figure, panels = epoch_panels(3)
    titles = {"loss": "Training loss", "val_loss": "Validation loss", "val_accuracy": "Validation pairs in order"}
    for number, fold in enumerate(folds):
        kept = {"fold": number + 1, "intensities": fold["intensities"], "learning_rate": fold["learning_rate"]}
        rows = [row for row in history if kept.items() <= row.items()]
        for axes, column in zip(panels, titles, strict=True):
            curve(axes, rows, column, f"Fold {number + 1}", f"C{number}")
            axes.set_title(titles[column])
        panels[1].axvline(fold["epoch"], color=f"C{number}", linestyle=":")
    if 1 < len(folds) <= 10:
        panels[0].legend(frameon=False, fontsize=8)
    return figure


def trajectories_figure(subjects: Sequence[Sequence[Prediction]], labels: Mapping[str, str | None]) -> Figure:
    """One panel for each of a row's values that `labels` names, and that some subject has."""
    lines = {
        name: [points for visits in subjects if len(points := _trajectory(visits, name)) > 1]
        for name in labels
        if labels[name]
    }
    lines = {name: line for name, line in lines.items() if line}
    figure = Figure((WIDTH_INCHES, 3.6), layout="constrained")
    for axes, name in zip(figure.subplots(1, len(lines), squeeze=False)[0], lines, strict=True):
        for points in lines[name]:
            axes.plot(*points.T, ".-", linewidth=0.8, markersize=4, alpha=0.7)
        axes.axhline(0, color="0.5", linewidth=0.6)
        axes.set_xlabel(f"Change in {labels[name]}", parse_math=False)
        axes.set_ylabel("Change in score")
    return figure


def _trajectory(visits: Sequence[Prediction], name: str) -> np.ndarray:
    points = np.array([(value, one.score) for one in visits if (value := getattr(one.row, name)) is not None])
    return points - points[:1]


def scores_figure(scores: Sequence[float]) -> Figure:
    figure = Figure((WIDTH_INCHES, 2.6), layout="constrained")
    axes = figure.subplots()
    axes.axhline(0, color="0.5", linewidth=0.6)
    axes.plot(range(1, len(scores) + 1), scores, "o-")
    axes.set(xlabel="Image", ylabel="Score")
    axes.xaxis.set_major_locator(ticker.MaxNLocator(integer=True))
    return figure


def maps_figure(panels: Sequence[tuple[str, Picture, Volume]]) -> Figure:
    """Each image above its map. A volume is cut three ways through the map's peak, with the first cut also bare."""
    cuts = [_cuts(picture, change) for _, picture, change in panels]
    columns = min(len(panels), _COLUMNS)
    each, blocks = len(cuts[0]) + 1, math.ceil(len(panels) / columns)
    tallness = [np.clip(aspect * len(image) / image.shape[1], 0.4, 1.3) for image, _, aspect in [cuts[0][0], *cuts[0]]]
    inches = min(0.9 * WIDTH_INCHES / columns, _MOST_INCHES / sum(tallness))
    figure = Figure((WIDTH_INCHES, blocks * (sum(tallness) * inches + 0.35)), layout="compressed")
    grid = figure.subplots(blocks * each, columns, squeeze=False, height_ratios=tallness * blocks)
    for axes in grid.flat:
        axes.set_axis_off()
    for number, ((title, _, _), sections) in enumerate(zip(panels, cuts, strict=True)):
        bare, *others = grid[number // columns * each :, number % columns][:each]
        bare.set_title(title, fontsize=10)
        bare.imshow(sections[0][0], aspect=sections[0][2])
        for axes, cut in zip(others, sections, strict=True):
            _overlay(axes, *cut)
    scale = cm.ScalarMappable(colors.Normalize(0, 1), _MAP_COLOURS)
    figure.colorbar(scale, ax=grid[:each], shrink=0.7, aspect=30, pad=0.01, label="Change")
    return figure


def _overlay(axes: Axes, image: Floats, change: Floats, aspect: float) -> None:
    axes.imshow(image, aspect=aspect)
    axes.imshow(change, _MAP_COLOURS, vmin=0, vmax=1, alpha=(1.2 * change).clip(0, 0.8), aspect=aspect)


def _cuts(picture: Picture, change: Volume) -> list[tuple[Floats, Floats, float]]:
    """Each has colours, the map's values, and the height of a pixel over its width."""
    image, values, spacing = measured(picture), as_picture(change).upright()[0], picture.upright_spacing
    if picture.first_axis_is_z:
        image, values = image[:, ::-1], values[::-1]
    cuts = [(image, values, spacing)]
    if values.ndim == 3:
        peak = np.unravel_index(values.argmax(), values.shape) if values.any() else np.array(values.shape) // 2
        cuts = [
            (image.take(k, axis + 1), values.take(k, axis), np.delete(spacing, axis)) for axis, k in enumerate(peak)
        ]
    dark, bright = np.percentile(cuts[0][0], [0.5, 99.9])
    found = []
    for plane, section, sizes in cuts:
        step = math.ceil(min(section.shape) / _MOST_PIXELS)
        shades = ((plane[:, ::step, ::step] - dark) / ((bright - dark) or 1)).clip(0, 1)
        found.append((np.dstack([*shades] * (3 // len(shades))), section[::step, ::step], float(sizes[0] / sizes[1])))
    return found

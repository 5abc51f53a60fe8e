"""The pictures of a search."""

import math

import numpy as np
from matplotlib import colors, ticker
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.figure import Figure

from corelib.geometry.arrays import Doubles
from corelib.registration.tuning import TunedError, Tuning
from corelib.reports.figures import WIDTH_INCHES

_PANELS_PER_ROW = 4
_MOST_LISTED_VALUES = 12
_COLOURS = "viridis_r"


def convergence_figure(result: Tuning) -> Figure:
    figure = Figure((WIDTH_INCHES, 3.2), layout="constrained")
    axes, (errors, allowed), top = figure.subplots(), _errors(result), _ceiling(result)
    numbers = np.arange(1, len(errors) + 1)
    _scatter_errors(axes, numbers, result)
    least = np.minimum.accumulate(np.where(allowed, errors, np.inf))
    axes.step(
        numbers,
        np.minimum(least, np.where(np.isfinite(least), top, np.nan)),
        "black",
        where="post",
        label="Best so far",
    )
    axes.xaxis.set_major_locator(ticker.MaxNLocator(integer=True))
    axes.set(xlabel="Trial")
    figure.legend(loc="outside right upper", frameon=False)
    return figure


def surface_figure(result: Tuning) -> Figure:
    """The first parameter against each other one, with the least error that was found at each place."""
    first, *others = result.best.params
    rows, columns = math.ceil(len(others) / _PANELS_PER_ROW) or 1, min(len(others), _PANELS_PER_ROW) or 1
    figure = Figure((WIDTH_INCHES, 3.6 * rows), layout="constrained")
    if not others:
        axes = figure.subplots()
        _scatter_errors(axes, _places(axes, "x", result, first), result)
        figure.legend(loc="outside right upper", frameon=False)
        return figure
    errors, allowed = _errors(result)
    top, best = _ceiling(result), result.trials.index(result.best)
    scale = colors.PowerNorm(0.5, errors.min(), top)
    panels = [figure.add_subplot(rows, columns, number + 1) for number in range(len(others))]
    for axes, other in zip(panels, others, strict=True):
        x, y = _places(axes, "x", result, other), _places(axes, "y", result, first)
        places = np.transpose([x, y])
        ranked = np.lexsort((errors, ~allowed))
        shown = ranked[np.unique(places[ranked], axis=0, return_index=True)[1]]
        values, spread = np.minimum(errors[shown], top), np.linalg.matrix_rank(places[shown] - places[0]) == 2
        # With more parameters, neighbouring points differ in unseen ways, and there is no surface between them.
        if len(others) == 1 and spread:
            axes.tripcolor(x[shown], y[shown], values, shading="gouraud", cmap=_COLOURS, norm=scale)
        size = np.clip(3000 / len(shown), 8, 60)
        axes.scatter(x[shown], y[shown], size, values, cmap=_COLOURS, norm=scale, edgecolors="0.5", linewidths=0.6)
        if len(folding := shown[~allowed[shown]]):
            axes.scatter(x[folding], y[folding], size / 2, "red", marker="x", linewidths=0.9, label="Folds")
        axes.scatter(x[0], y[0], 190, "none", marker="s", edgecolors="darkorange", linewidths=2, label="Untuned")
        axes.scatter(x[best], y[best], 260, "none", edgecolors="red", label="Chosen")
    figure.colorbar(ScalarMappable(scale, _COLOURS), ax=panels, label=_error_label(result), extend="max", pad=0.01)
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=3, frameon=False)
    return figure


def gain_figure(error: TunedError) -> Figure:
    tuned, name = (error.field_mm, "Tuned, seen") if error.held_out_mm is None else (error.held_out_mm, "Tuned, unseen")
    figure = Figure((WIDTH_INCHES, 3), layout="constrained")
    spread, paired = figure.subplots(1, 2)
    spread.ecdf(error.untuned_mm, label="Untuned", color="darkorange")
    spread.ecdf(tuned, label=name, color="tab:blue")
    spread.set(xlabel="Error (mm)", ylabel="Share of landmarks within it", xlim=(0, None))
    spread.legend(loc="lower right", frameon=False)
    paired.scatter(error.untuned_mm, error.untuned_mm - tuned, s=12, color="tab:blue")
    paired.axhline(0, color="0.6", linestyle=":")
    paired.set(xlabel="Untuned error (mm)", ylabel="Gain at each landmark (mm)", xlim=(0, None))
    return figure


def _scatter_errors(axes: Axes, places: np.ndarray, result: Tuning) -> None:
    (errors, allowed), top = _errors(result), _ceiling(result)
    shown, best = np.minimum(errors, top), result.trials.index(result.best)
    for chosen, marker, colour, label in (
        (allowed & (errors <= top), "o", "tab:blue", "Trial"),
        (~allowed & (errors <= top), "x", "red", "Folds"),
        (errors > top, "^", "0.5", "Above the chart"),
    ):
        if chosen.any():
            axes.scatter(places[chosen], shown[chosen], 14, colour, marker=marker, label=label)
    axes.axhline(errors[0], color="darkorange", linestyle="--", label="Untuned")
    axes.scatter(places[best], shown[best], 160, "none", edgecolors="red", label="Chosen")
    axes.set(ylabel=_error_label(result))


def _errors(result: Tuning) -> tuple[Doubles, np.typing.NDArray[np.bool_]]:
    return np.array([trial.error_mm for trial in result.trials]), np.array([trial.allowed for trial in result.trials])


def _ceiling(result: Tuning) -> float:
    """The worst trials would flatten all that matters."""
    errors = _errors(result)[0]
    usual = np.quantile(errors[np.isfinite(errors)], 0.8, method="higher")
    return float(max(usual, errors[0], result.best.error_mm, errors.min() + 1e-3))


def _error_label(result: Tuning) -> str:
    return f"Mean error at the {result.objective} (mm)"


def _places(axes: Axes, axis: str, result: Tuning, name: str) -> np.ndarray:
    """Each trial's place along an axis, which is labelled. A few values are set at equal distances."""
    values, line = np.array([trial.params[name] for trial in result.trials]), getattr(axes, f"{axis}axis")
    line.set_label_text(name)
    distinct, ranks = np.unique(values, return_inverse=True)
    if len(distinct) > _MOST_LISTED_VALUES:
        return values
    line.set_ticks(
        range(len(distinct)), [f"{value:.3g}" for value in distinct], fontsize=8, rotation=90 * (axis == "x")
    )
    axes.margins(0.09)
    return ranks

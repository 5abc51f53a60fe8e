"""The report of a course: delivered against planned, and how the patient changed."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from corelib.geometry import Volume
from corelib.geometry.structures import Structure
from corelib.radiotherapy.course_scores import Histograms
from corelib.reports.figures import WIDTH_INCHES, data_uri, named_legend
from corelib.reports.pages import page
from corelib.reports.sign_off import SignOff
from corelib.reports.viewer import slice_viewer
from corelib.results import names
from corelib.results.records import CourseRecord

_SHOWN_FIGURES = ("d95", "mean", "d2", "d2cc", "max", "v20")
_FIGURES_IN_A_TABLE = 6
_MOST_TICKS = 12


def course_report(
    record: CourseRecord,
    images: Sequence[tuple[str, Volume]],
    structures: Sequence[Structure],
    doses: Mapping[str, Volume],
    histograms: Mapping[str, Histograms],
    sign_off: SignOff,
) -> str:
    """`doses` and `histograms` are by their files' names."""
    plain, eqd2 = histograms[names.DVH_FILE], histograms[names.EQD2_DVH_FILE]
    pictures = {"trends": data_uri(_trends_figure(record, [structure for structure, _ in plain.curves]))}
    if any(curves.delivered is not None for _, curves in plain.curves):
        pictures["dose"] = data_uri(_histogram_figure(plain, "Dose, Gy"))
        pictures["eqd2"] = data_uri(_histogram_figure(eqd2, "EQD2, Gy"))
    figures = list(dict.fromkeys([*_SHOWN_FIGURES, *record.settings["metric"]]))
    labelled = [(name, _label(name)) for name in figures]
    return page(
        "course.html",
        result=record,
        pictures=pictures,
        tables=[
            labelled[first : first + _FIGURES_IN_A_TABLE] for first in range(0, len(labelled), _FIGURES_IN_A_TABLE)
        ],
        viewer=slice_viewer(images, structures=structures, dose=("Accumulated dose, Gy", doses[names.DOSE_FILE])),
        sign_off=sign_off,
    )


def _label(figure: str) -> str:
    if figure.startswith("v"):
        return f"V{figure[1:].removesuffix('cc')} Gy, {'cc' if figure.endswith('cc') else '%'}"
    return f"{figure.capitalize()}, Gy"


def _colour(structure: Structure) -> np.ndarray:
    return 0.85 * np.clip(structure.colour, 0, 1)


def _histogram_figure(histograms: Histograms, label: str) -> Figure:
    figure, levels = Figure((WIDTH_INCHES, 3.8), layout="constrained"), histograms.levels
    axes, lines, titles = figure.subplots(), [], []
    for structure, (delivered, band, planned) in histograms.curves:
        if delivered is None:
            continue
        lines += axes.plot(levels, delivered, color=_colour(structure))
        titles.append(structure.name)
        if band is not None:
            axes.fill_between(levels, *band, color=_colour(structure), alpha=0.25, linewidth=0)
        if planned is not None:
            axes.plot(levels, planned, "--", color=_colour(structure), linewidth=1.1)
    if any(curves.planned is not None for _, curves in histograms.curves):
        lines += [Line2D([], [], color="0.3"), Line2D([], [], color="0.3", linestyle="--", linewidth=1.1)]
        titles += ["Delivered", "Planned"]
    axes.set(xlabel=label, ylabel="Volume, %", xlim=(0, levels[-1]), ylim=(0, 102))
    axes.grid(color="0.92")
    named_legend(figure, lines, titles)
    return figure


def _trends_figure(record: CourseRecord, structures: Sequence[Structure]) -> Figure:
    figure = Figure((WIDTH_INCHES, 3.4), layout="constrained")
    places = [place for place, row in enumerate(record.fractions) if row["course"] == "current"]
    rows = [record.fractions[place] for place in places]
    panels = figure.subplots(1, 1 + bool(structures), squeeze=False)[0]
    for axis, side, marker in zip("xyz", ("Left", "Posterior", "Superior"), "os^", strict=True):
        shifts = [None if row["problem"] else row[f"shift_{axis}_mm"] for row in rows]
        panels[0].plot(range(1, len(rows) + 1), np.array(shifts, float), f"{marker}-", markersize=4, label=side)
    panels[0].legend(frameon=False, fontsize=9, ncols=3, loc="lower center", bbox_to_anchor=(0.5, 1))
    panels[0].set(ylabel="Patient from the plan, mm")
    if structures:
        lines = []
        for structure, row in zip(structures, record.structures, strict=True):
            volumes = np.array([row["volume_ml"], *(row["volumes_ml"][place] for place in places)], float)
            lines += panels[1].plot(100 * (volumes / volumes[0] - 1), "o-", markersize=4, color=_colour(structure))
        panels[1].set(ylabel="Change of volume, %")
        named_legend(figure, lines, [structure.name for structure in structures])
    days = ["Plan", *(row["name"][:16].replace("$", r"\$") for row in rows)]
    for first, axes in zip((1, 0), panels, strict=False):
        ticks = range(first, len(days), 1 + len(days) // _MOST_TICKS)
        axes.set_xticks(
            ticks,
            [days[tick] for tick in ticks],
            rotation=45 * (max(map(len, days)) > 4),
            ha="right" if max(map(len, days)) > 4 else "center",
        )
        axes.axhline(0, color="0.7", linewidth=0.8, zorder=0)
        axes.set(xlabel="Fraction")
    return figure

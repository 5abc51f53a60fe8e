"""The reports of a 4D study, and of the dose accumulated over it."""

from collections.abc import Sequence

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from scipy import ndimage

from corelib.geometry import Volume
from corelib.geometry.arrays import Doubles
from corelib.geometry.structures import Structure
from corelib.preprocessing.intensities import intensity_window
from corelib.radiotherapy.accumulation import ScoredStructure
from corelib.radiotherapy.breathing import Track
from corelib.radiotherapy.mid_position import BreathImages
from corelib.reports.canvas import linear_scale, picture_uri, plane_row, washed
from corelib.reports.figures import WIDTH_INCHES, data_uri, named_legend
from corelib.reports.pages import page
from corelib.reports.planes import planes_through, sample
from corelib.reports.sign_off import SignOff
from corelib.reports.viewer import slice_viewer
from corelib.results.records import DoseRecord, PhasesRecord

_MOST_TRACKS = 10


def phases_report(
    record: PhasesRecord,
    reference: Volume,
    ventilation: Volume | None,
    images: BreathImages,
    centred: Sequence[Structure],
    tracks: Sequence[Track],
    sign_off: SignOff,
) -> str:
    """`centred` are the structures at the mid-position."""
    pictures = {}
    if record.exhale or record.structures:
        pictures["curves"] = data_uri(_curves_figure(record))
    if ventilation and (inside := ventilation.array != 0).any():
        # Through the larger lung, since the middle of both lies between them.
        centre = np.array(ndimage.center_of_mass(inside))
        centre[2] = inside.sum(axis=(0, 1)).argmax()
        low, high = np.percentile(100 * ventilation.array[inside], [1, 99.5])
        shown = Volume(100 * ventilation.array, ventilation.grid)
        pictures["ventilation"] = _wash(reference, shown, centre, (min(low, 0), high), "Growth, %", least=1e-6)
    viewer = slice_viewer([("Mid-position", images.mid_position), ("Average", images.average)], structures=centred)
    itvs = [itv for track in tracks if track.structure.coverage for itv in (track.itv, *track.grown_itvs)]
    itv_viewer = slice_viewer([("MIP", images.maximum)], structures=itvs) if itvs else None
    return page(
        "phases.html", result=record, pictures=pictures, viewer=viewer, itv_viewer=itv_viewer, sign_off=sign_off
    )


def dose_report(
    record: DoseRecord,
    anatomy: Volume,
    dose: Volume,
    levels: Doubles,
    scored: Sequence[ScoredStructure],
    sign_off: SignOff,
) -> str:
    top, units = record.max_dose or 1, record.units
    shown, pictures = [(f"Phase {record.reference}", anatomy)], {}
    viewer = slice_viewer(shown, structures=[own.structure for own in scored], dose=(f"Dose, {units}", dose))
    if scored:
        figure = Figure((WIDTH_INCHES, 4), layout="constrained")
        axes = figure.subplots()
        lines = [axes.plot(levels, own.curve, color=0.85 * np.clip(own.structure.colour, 0, 1))[0] for own in scored]
        for own, line in zip(scored, lines, strict=True):
            if own.band is not None:
                axes.fill_between(levels, *own.band, color=line.get_color(), alpha=0.25, linewidth=0)
        axes.axhline(95, color="0.6", linestyle=":", linewidth=0.8)
        axes.set(xlabel=f"Dose, {units}", ylabel="Volume, %", xlim=(0, 1.02 * top), ylim=(0, 102))
        named_legend(figure, lines, [own.structure.name for own in scored])
        pictures["histogram"] = data_uri(figure)
    return page("dose.html", result=record, pictures=pictures, viewer=viewer, sign_off=sign_off)


def _curves_figure(record: PhasesRecord) -> Figure:
    figure, names = Figure((WIDTH_INCHES, 3.2), layout="constrained"), record.names
    tracks = sorted(record.structures, key=lambda track: -track["amplitude_mm"])[:_MOST_TRACKS]
    panels = figure.subplots(1, bool(record.exhale) + bool(tracks), squeeze=False)[0]
    if record.exhale:
        panels[0].plot(names, [phase["lung_litres"] for phase in record.phases], "o-")
        panels[0].set(xlabel="Phase", ylabel="Lung volume, litres")
    if tracks:
        heights = [np.array(track["centres_mm"])[:, 2] for track in tracks]
        lines = [panels[-1].plot(names, height - height[names.index(record.reference)], "o-")[0] for height in heights]
        panels[-1].set(xlabel="Phase", ylabel="Shift towards the head, mm")
        named_legend(figure, lines, [track["name"] for track in tracks])
    return figure


def _wash(
    anatomy: Volume, values: Volume, index: np.ndarray, limits: tuple[float, float], label: str, *, least: float
) -> str:
    """`index` is the z, y and x at which the planes meet. Values nearer 0 than `least` are clear."""
    window, (low, high) = intensity_window(anatomy, "reference"), limits
    planes, pictures = planes_through(anatomy.grid, values.grid.to_world(index[::-1])), []
    scale = linear_scale(colormaps["turbo"](range(256)), low, high, label)
    for plane in planes:
        grey = (sample(anatomy.array, anatomy.grid, plane.points_mm) - window.low) / (window.high - window.low)
        wash = sample(values.array, values.grid, plane.points_mm, order=0)
        pictures.append(washed(grey, scale.of((wash - low) / (high - low or 1)), 0.6 * (abs(wash) > least)))
    return picture_uri(plane_row(planes, pictures, scale))

"""The pictures of a registration report. They avoid pyplot, whose global state a host application owns."""

import base64
import io
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib import colors, ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from scipy import ndimage

from corelib.geometry import Volume
from corelib.geometry.arrays import Doubles, apply_affine
from corelib.geometry.grid import grid_in_3d
from corelib.quality.landmark_error import LandmarkErrors
from corelib.registration.assessing import Previews
from corelib.reports.planes import Plane, sample

WIDTH_INCHES = 11
_ARROW_STEP = 14
_UNCOVERED_TINT = (0.25, 0.35, 0.6)
_JACOBIAN_TICKS = (0.5, 0.7, 1, 1.4, 2)


def data_uri(figure: Figure) -> str:
    png = io.BytesIO()
    figure.savefig(png, format="png", dpi=100, metadata={"Software": None}, pil_kwargs={"compress_level": 3})
    return "data:image/png;base64," + base64.b64encode(png.getvalue()).decode()


def telling_point(previews: Previews) -> Doubles:
    """Where the three planes meet: each is the slice in which the aligned images differ most."""
    difference = np.nan_to_num(abs(previews.fixed - previews.aligned)) * previews.inside
    index = []
    for axis in (2, 1, 0):
        profile = difference.sum(axis=tuple({0, 1, 2} - {axis}))
        # The taper keeps away from the faces, and picks the middle for equal images.
        tapered = ndimage.gaussian_filter1d(profile + 1e-6, 2) * np.hanning(len(profile) + 2)[1:-1] ** 0.5
        index.append(tapered.argmax())
    return previews.grid.to_world(index)


def overlay_figure(planes: list[Plane], fixed: list[np.ndarray], moving: list[np.ndarray]) -> Figure:
    """Fixed in magenta and moving in green, which add up to grey where they agree. Both are in [0, 1]."""
    pairs = dict(zip(planes, zip(fixed, moving, strict=True), strict=True))

    def draw(axes: Axes, plane: Plane) -> AxesImage:
        magenta, green = (np.nan_to_num(image).clip(0, 1) ** 0.7 for image in pairs[plane])
        overlay = np.dstack([magenta, green, magenta])
        uncovered = np.isnan(pairs[plane][1])
        overlay[uncovered] = magenta[uncovered, None] * _UNCOVERED_TINT
        return axes.imshow(overlay)

    return plane_row(planes, draw)[0]


def field_figure(planes: list[Plane], moved_mm: list[Doubles], start: Doubles) -> Figure:
    """The deformation that the flow added to the start. `moved_mm` is where each plane's pixels map to."""
    undo = np.linalg.inv(start)
    vectors = {
        plane: apply_affine(undo, moved) - plane.points_mm for plane, moved in zip(planes, moved_mm, strict=True)
    }
    longest = max(*(np.linalg.norm(values, axis=-1).max() for values in vectors.values()), 0.1)

    def draw(axes: Axes, plane: Plane) -> AxesImage:
        values = vectors[plane]
        rows, columns = (np.arange(min(_ARROW_STEP, side) // 2, side, _ARROW_STEP) for side in values.shape[:2])
        arrows = values[np.ix_(rows, columns)] / plane.pixel_mm
        axes.quiver(
            columns, rows, arrows @ plane.right, arrows @ plane.down,
            angles="xy", scale_units="xy", scale=1, color="white", units="dots", width=1.2, minlength=0.5,
        )  # fmt: skip
        return axes.imshow(np.linalg.norm(values, axis=-1), cmap="viridis", vmin=0, vmax=longest)

    figure, image = plane_row(planes, draw)
    figure.colorbar(image, figure.add_axes((0.925, 0.1, 0.012, 0.75)), label="mm")
    return figure


def jacobian_figure(planes: list[Plane], jacobian: Volume, previews: Previews) -> Figure:
    grid = grid_in_3d(jacobian.grid)

    def draw(axes: Axes, plane: Plane) -> AxesImage:
        values = sample(jacobian.array, grid, plane.points_mm, order=0)
        scale = colors.LogNorm(_JACOBIAN_TICKS[0], _JACOBIAN_TICKS[-1])
        image = axes.imshow(np.maximum(values, 1e-3), cmap="RdBu_r", norm=scale)
        anatomy = np.nan_to_num(sample(previews.fixed, previews.grid, plane.points_mm))
        if anatomy.min() < 0.3 < anatomy.max():
            axes.contour(anatomy, [0.3], colors="black", linewidths=0.3, alpha=0.6)
        rows, columns = np.nonzero(values <= 0)
        axes.scatter(columns, rows, s=6, marker="s", color="lime", linewidths=0)
        return image

    figure, image = plane_row(planes, draw)
    bar = figure.colorbar(
        image, figure.add_axes((0.925, 0.1, 0.012, 0.75)), ticks=_JACOBIAN_TICKS, format="%g", extend="both"
    )
    bar.minorticks_off()
    return figure


def landmark_figure(errors: LandmarkErrors, *, with_start: bool) -> Figure:
    figure = Figure((WIDTH_INCHES, 3))
    spread, by_motion = figure.subplots(1, 2, gridspec_kw={"left": 0.07, "right": 0.98, "bottom": 0.17, "top": 0.96})
    spread.ecdf(errors.before_mm, label="Before", color="0.6")
    if with_start:
        spread.ecdf(errors.aligned_mm, label="After the start", color="tab:orange")
    spread.ecdf(errors.after_mm, label="After", color="tab:blue")
    spread.set(xlabel="Error (mm)", ylabel="Share of landmarks within it", xlim=(0, None))
    spread.legend(loc="lower right", frameon=False)
    by_motion.scatter(errors.aligned_mm, errors.after_mm, s=12, color="tab:blue")
    by_motion.axline((0, 0), slope=1, color="0.6", linestyle=":", label="No gain")
    by_motion.set(xlabel="Error after the start (mm)", ylabel="Error after (mm)", xlim=(0, None), ylim=(0, None))
    by_motion.legend(loc="upper right", frameon=False)
    return figure


def plane_row(planes: list[Plane], draw: Callable[[Axes, Plane], AxesImage]) -> tuple[Figure, AxesImage]:
    """The planes side by side at one scale, with room on the right for a colour bar."""
    heights, widths = np.transpose([np.array(plane.points_mm.shape[:2]) * plane.pixel_mm for plane in planes])
    figure = Figure((WIDTH_INCHES, np.clip(0.87 * WIDTH_INCHES * heights.max() / widths.sum(), 1.5, 4.2) + 0.4))
    layout = {"left": 0.005, "right": 0.91, "bottom": 0.01, "top": 0.9, "wspace": 0.03, "width_ratios": widths}
    for axes, plane in zip(figure.subplots(1, len(planes), squeeze=False, gridspec_kw=layout)[0], planes, strict=True):
        image = draw(axes, plane)
        axes.set_axis_off()
        axes.set_title(plane.title, fontsize=10)
        for position, letter in zip((0.03, 0.97), plane.side_letters, strict=True):
            axes.text(position, 0.5, letter, transform=axes.transAxes, ha="center", color="darkorange", weight="bold")
    return figure, image


def epoch_panels(count: int) -> tuple[Figure, list[Axes]]:
    figure = Figure((WIDTH_INCHES, 2.9), layout="constrained")
    panels = list(figure.subplots(1, count, sharex=True, squeeze=False)[0])
    for axes in panels:
        axes.set_xlabel("Epoch")
        axes.xaxis.set_major_locator(ticker.MaxNLocator(6, integer=True))
    return figure, panels


def curve(axes: Axes, history: Sequence[Mapping[str, Any]], column: str, name: str | None, colour: str) -> None:
    rows = [row for row in history if row.get(column) is not None]
    axes.plot(
        [row["epoch"] for row in rows], [row[column] for row in rows], ".-", color=colour, label=name, markersize=4
    )

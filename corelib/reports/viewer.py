"""Slices that a report's reader can scroll through and blend, offline."""

import json
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from importlib.resources import files
from typing import Any

import numpy as np
from markupsafe import Markup
from numpy.typing import NDArray

from corelib.geometry import Grid, Volume
from corelib.geometry.arrays import Doubles
from corelib.geometry.grid import grid_in_3d
from corelib.geometry.structures import Structure
from corelib.geometry.volume import volume_in_3d
from corelib.reports.canvas import colours_of, linear_scale
from corelib.reports.contours import Contour, contours_of, in_drawing_order
from corelib.reports.lattices import upright, viewing_axes
from corelib.reports.pages import part
from corelib.reports.targets import Centre, hottest_point, nearest_centre, target_centre
from corelib.reports.viewer_layers import Lattices, exact_layer, image_layer, lattices_round, placement, scaled
from corelib.reports.viewer_stills import LEAST_WASHED, WASH_OPACITY, Shown, Wash, stills

_DOSE_COLOURS = colours_of("30123b 4662d7 36aaf9 1ae4b6 72fe5e c7ef34 faba39 f66b19 cb2a04 7a0403")
_DOSE_VOXELS = 1e6
# Of each structure, and of all together.
_STRUCTURE_VOXELS, _ALL_STRUCTURES_VOXELS = 2e6, 4e7
_COVERAGE_STEPS = 15


def slice_viewer(
    images: Sequence[tuple[str, Volume]],
    *,
    structures: Sequence[Structure] = (),
    dose: tuple[str, Volume] | None = None,
    centre_mm: Doubles | None = None,
) -> Markup:
    """One named image, or two to blend; all in the first's world space. `dose` is a wash with its label.

    The slices meet at `centre_mm`: by default in the target, else where the dose is highest, else in the
    structure that is nearest to the middle, else in the middle.
    """
    grid = grid_in_3d(images[0][1].grid)
    if centre_mm is not None:
        centre = Centre(np.pad(np.asarray(centre_mm, float), (0, 3 - len(centre_mm))))
    elif dose:
        centre = target_centre(structures, grid) or Centre(hottest_point(volume_in_3d(dose[1])))
    else:
        centre = target_centre(structures, grid) or nearest_centre(structures, grid, grid.centre_mm)
    return viewer_at(centre, images, structures, (), dose)


def viewer_at(
    centre: Centre,
    images: Sequence[tuple[str, Volume]],
    structures: Sequence[Structure],
    propagated: Sequence[Structure],
    dose: tuple[str, Volume] | None,
) -> Markup:
    """The `propagated` structures are dashed."""
    names, volumes = [name for name, _ in images], [volume_in_3d(volume) for _, volume in images]
    whole = upright(volumes[0].grid, viewing_axes(volumes[0].grid))
    opening = np.round(whole.to_index(centre.point_mm)).clip(0, np.array(whole.shape[::-1]) - 1)
    centre = replace(centre, point_mm=whole.to_world(opening))
    lattices, wash = lattices_round(whole, centre.point_mm, centre.structure), dose and _wash(*dose)
    greys, blocks = zip(*(image_layer(volume, lattices) for volume in volumes), strict=True)
    # Two CTs share a window, so that a checkerboard shows seams only where they differ.
    windows = [(greys[0] if own.is_ct and greys[0].is_ct else own).limits for own in greys]
    shown = list(map(Shown, names, volumes, greys, windows))
    contours = contours_of(structures) + contours_of(propagated, dashed=True)
    scene = {
        "lattice": placement(whole),
        "axes": whole.direction.tolist(),
        "isPicture": images[0][1].grid.ndim == 2,
        "opening": opening.tolist(),
        "images": [
            {"blocks": own, "knots": image.greys.knots, "isCt": image.greys.is_ct, "window": image.window}
            for own, image in zip(blocks, shown, strict=True)
        ],
        "contours": [
            _contour_layer(own, lattices, len(contours)) | {"number": contours.index(own)}
            for own in in_drawing_order(contours)
        ],
        "dose": wash and _dose_layer(wash, lattices),
    }
    script, style = (files("corelib.reports").joinpath(f"templates/viewer.{kind}") for kind in ("js", "css"))
    return Markup(
        part(
            "viewer.html",
            names=names,
            stills=list(stills(whole, centre, shown, contours, wash)),
            # It holds numbers and pictures, and nobody's text.
            scene=Markup(json.dumps(scene)),
            least_percent=round(100 * LEAST_WASHED),
            contours=contours,
            wash=wash,
            centre=centre,
            is_flat=min(whole.shape) == 1,
            coarsened=_coarsening(whole, blocks[0]),
            script=Markup(script.read_text("utf-8")),
            style=Markup(style.read_text("utf-8")),
        )
    )


def _wash(label: str, dose: Volume) -> Wash:
    top = float(np.max(dose.array, where=np.isfinite(dose.array), initial=0)) or 1.0
    return Wash(volume_in_3d(dose), top, linear_scale(_DOSE_COLOURS, 0, top, label))


def _dose_layer(wash: Wash, lattices: Lattices) -> dict[str, Any]:
    return {
        "blocks": exact_layer(wash.volume, lattices, _DOSE_VOXELS, partial(scaled, low=0, high=wash.top)),
        "top": wash.top,
        "colours": np.rint(255 * _DOSE_COLOURS).astype(int).tolist(),
        "opacity": WASH_OPACITY,
    }


def _contour_layer(contour: Contour, lattices: Lattices, count: int) -> dict[str, Any]:
    def to_bytes(coverage: NDArray[np.float32]) -> NDArray[np.uint8]:
        # Few levels compress well, and still place the line to a thirtieth of a voxel.
        return scaled(coverage, 0, 2 * contour.level, _COVERAGE_STEPS) * np.uint8(255 // _COVERAGE_STEPS)

    most_voxels = min(_STRUCTURE_VOXELS, _ALL_STRUCTURES_VOXELS / count)
    blocks = exact_layer(contour.coverage, lattices, most_voxels, to_bytes)
    return {"blocks": blocks, "colour": contour.colour, "isDashed": contour.is_dashed}


def _coarsening(whole: Grid, blocks: Sequence[dict[str, Any]]) -> list[float]:
    """The coarsest step that an image was brought to, overall and then round the centre; 0 for its own voxels."""
    steps = [np.array(block["step"]) for block in blocks]
    return [float(step.max(where=step > 1.05 * whole.spacing_mm, initial=0)) for step in steps]

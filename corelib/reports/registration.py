"""The report of one registration."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from markupsafe import Markup
from PIL import Image

from corelib.geometry import DisplacementField, Volume
from corelib.geometry.arrays import Doubles, affine_in_3d, apply_affine
from corelib.geometry.field import displaced, field_in_3d
from corelib.geometry.grid import box_round, grid_in_3d
from corelib.geometry.sampling import values_at_points
from corelib.geometry.structures import pulled
from corelib.preprocessing.cone_beam import cone_beam_view
from corelib.preprocessing.intensities import intensity_window
from corelib.quality.landmark_error import FEWEST_FOR_INTERVAL, mean_interval
from corelib.registration.methods import Solution
from corelib.registration.qa.measuring import Measurements
from corelib.reports.canvas import picture_uri
from corelib.reports.contours import contours_of, inked
from corelib.reports.landmark_chart import landmark_chart
from corelib.reports.pages import compile_templates, page
from corelib.reports.planes import Plane, planes_through
from corelib.reports.registration_pictures import (
    edge_picture,
    field_picture,
    jacobian_picture,
    overlay_picture,
    telling_point,
)
from corelib.reports.sign_off import SignOff
from corelib.reports.targets import Centre, nearest_centre, target_centre
from corelib.reports.uncertainty_pictures import Scaled, close_ups, radius_picture
from corelib.reports.viewer import viewer_at
from corelib.results.records import Record
from corelib.results.uncertainty import UncertaintySummary, place_in_words
from corelib.settings.flow import CROSS_CONTRAST

_WORST_LANDMARKS = 5
_PARTS = (
    "page.html",
    "sign_off.html",
    "verdict.html",
    "quality.html",
    "uncertainty.html",
    "headlines.html",
    "warnings.html",
)


@dataclass(frozen=True)
class Drawn:
    """The pictures that need no radius, as data URIs, and what the others are drawn from."""

    pictures: Mapping[str, str]
    planes: list[Plane]
    fixed_slices: list[np.ndarray]
    images: tuple[Scaled, Scaled]
    centre: Centre
    fixed_contours: list[Image.Image]
    viewer: Markup


class DraftedReport:
    """Its slow work is done as each part becomes known. The page must wait for the record."""

    def __init__(self, solution: Solution, measured: Measurements, warped: Volume) -> None:
        self._solution, self._measured = solution, measured
        self._drawn = registration_pictures(solution, measured, warped, None)
        compile_templates("registration.html", *_PARTS)

    def draw_radius(self, radius: Volume | None, summary: UncertaintySummary) -> None:
        self._content = registration_content(self._drawn, self._solution, self._measured, radius, summary)

    def page(self, record: Record, sign_off: SignOff) -> str:
        return page("registration.html", sign_off=sign_off, result=record, **self._content)


def registration_content(
    drawn: Drawn, solution: Solution, measured: Measurements, radius: Volume | None, summary: UncertaintySummary
) -> dict[str, Any]:
    interval, worst, pictures, result = None, [], dict(drawn.pictures), solution.result
    places, alike = summary.get("places", ()), result.data_term != CROSS_CONTRAST
    if radius:
        pictures["radius"] = picture_uri(radius_picture(drawn.planes, drawn.fixed_slices, radius, drawn.fixed_contours))
    if errors := measured.errors:
        interval = mean_interval(errors.after_mm) if len(errors.after_mm) >= FEWEST_FOR_INTERVAL else None
        worst = np.argsort(-errors.after_mm)[:_WORST_LANDMARKS].tolist()
    return {
        "viewer": drawn.viewer,
        "centred_on": drawn.centre.structure,
        "pictures": pictures,
        "close_ups": [close_ups(place, result.field, *drawn.images, alike=alike) for place in places],
        "in_words": place_in_words,
        "errors": errors,
        "interval": interval,
        "worst": worst,
    }


def registration_pictures(
    solution: Solution, measured: Measurements, warped: Volume, untuned: DisplacementField | None
) -> Drawn:
    field, fixed, moving = solution.result.field, solution.pair.fixed, solution.pair.moving
    grid, start = grid_in_3d(field.grid), affine_in_3d(field.initial_matrix)
    own, others = ([one for pair in solution.pair.structures if (one := pair[side])] for side in (0, 1))
    propagated = [replace(one, coverage=pulled(one, field_in_3d(field))) for one in others]
    centre = target_centre(own, grid) or target_centre(propagated, grid)
    centre = centre or nearest_centre([*own, *propagated], grid, telling_point(measured.previews))
    planes = planes_through(grid, centre.point_mm)
    with_start = solution.result.init != "none" and solution.result.transform == "deformable"
    overlay = edge_picture if solution.result.data_term == CROSS_CONTRAST else overlay_picture

    stored = [plane.points_mm for plane in planes]
    stages = {"before": stored}
    if with_start:
        stages["aligned"] = [apply_affine(start, points) for points in stored]
    for stage, through in (("untuned", untuned), ("after", field)):
        if through:
            stages[stage] = [displaced(through, points) for points in stored]
    if (inside := cone_beam_view(moving)) is not None:
        # Its rim would be the strongest edge.
        moving = Volume(np.where(inside.reshape(moving.grid.shape), moving.array, np.float32(np.nan)), moving.grid)
    images = _scaled(fixed, "fixed"), _scaled(moving, "moving")
    fixed_slices = _slices(images[0], [stored])[0]
    sheets, dashed = (
        inked(planes, contours_of(own)),
        {
            "before": contours_of(others, dashed=True),
            "aligned": contours_of(others, dashed=True, matrix=start),
            "after": contours_of(propagated, dashed=True),
        },
    )
    pictures = {
        stage: overlay(planes, fixed_slices, slices, inked(planes, dashed.get(stage, ()), sheets))
        for stage, slices in zip(stages, _slices(images[1], list(stages.values())), strict=True)
    }
    pictures["field"] = field_picture(
        planes, stages["after"], start if solution.result.transform == "deformable" else np.eye(4), sheets
    )
    if untuned:
        moved: list[Doubles] = [
            points + new - old for points, new, old in zip(stored, stages["after"], stages["untuned"], strict=True)
        ]
        pictures["change"] = field_picture(planes, moved, np.eye(4), sheets)
    pictures["jacobian"] = jacobian_picture(
        _jacobian_planes(measured, planes), measured.jacobian, measured.previews, measured.sliding_folds
    )
    if measured.errors:
        pictures["landmarks"] = landmark_chart(measured.errors, with_start=with_start)
    viewer = viewer_at(centre, [("Fixed", fixed), ("Warped moving", warped)], own, propagated, None)
    uris = {name: picture_uri(picture) for name, picture in pictures.items()}
    return Drawn(uris, planes, fixed_slices, images, centre, sheets, viewer)


def _scaled(volume: Volume, role: str) -> Scaled:
    grid, window = grid_in_3d(volume.grid), intensity_window(volume, role)

    def scaled(points: Doubles) -> np.ndarray:
        # Only the voxels round the points are converted to floats.
        columns = points.reshape(-1, 3).T
        corners = itertools.product(*((column.min(), column.max()) for column in columns))
        box, part = box_round(grid, np.array(list(corners)), grid.spacing_mm)
        stack = np.ascontiguousarray(volume.array.reshape(grid.shape)[box][None], np.float32)
        return (values_at_points(stack, part, points, outside=np.nan)[0] - window.low) / (window.high - window.low)

    return scaled


def _slices(image: Scaled, stages: list[list[Doubles]]) -> list[list[np.ndarray]]:
    """All at once, so that the image is converted once."""
    planes = [points for stage in stages for points in stage]
    values = image(np.concatenate([points.reshape(-1, 3) for points in planes]))
    parts = iter(np.split(values, np.cumsum([points.size // 3 for points in planes])))
    return [[next(parts).reshape(points.shape[:2]) for points in stage] for stage in stages]


def _jacobian_planes(measured: Measurements, usual: list[Plane]) -> list[Plane]:
    """Folding must be seen, so where there is any, the planes go through the worst voxel."""
    if not measured.folding["folded_voxels"]:
        return usual
    grid = grid_in_3d(measured.jacobian.grid)
    worst = np.where(measured.sliding_folds, np.inf, measured.jacobian.array).argmin()
    return planes_through(grid, grid.to_world(np.unravel_index(worst, grid.shape)[::-1]))

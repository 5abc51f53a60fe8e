"""The report of one registration."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from corelib.geometry import DisplacementField, Volume
from corelib.geometry.arrays import Doubles, affine_in_3d, apply_affine
from corelib.geometry.field import displaced
from corelib.geometry.grid import grid_in_3d
from corelib.geometry.sampling import values_at_points
from corelib.preprocessing.cone_beam import cone_beam_view
from corelib.preprocessing.intensities import intensity_window
from corelib.quality.landmark_error import FEWEST_FOR_INTERVAL, mean_interval
from corelib.registration.methods import Solution
from corelib.registration.qa.assessing import Assessment
from corelib.registration.qa.measuring import Measurements
from corelib.reports.canvas import picture_uri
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
from corelib.results.records import Record
from corelib.settings.flow import CROSS_CONTRAST

_WORST_LANDMARKS = 5


def drafted_report(solution: Solution, measured: Measurements) -> Callable[[Record, Assessment], str]:
    """All the slow work. The function makes the page from the record, once that is known."""
    pictures = registration_pictures(solution, measured, None)
    compile_templates("registration.html", "page.html", "quality.html", "headlines.html", "warnings.html")
    return lambda record, assessment: page("registration.html", **registration_content(record, pictures, measured))


def registration_content(record: Record, pictures: Mapping[str, str], measured: Measurements) -> dict[str, Any]:
    interval, worst = None, []
    if errors := measured.errors:
        interval = mean_interval(errors.after_mm) if len(errors.after_mm) >= FEWEST_FOR_INTERVAL else None
        worst = np.argsort(-errors.after_mm)[:_WORST_LANDMARKS].tolist()
    return {
        "result": record,
        "names": image_names(record),
        "pictures": pictures,
        "errors": errors,
        "interval": interval,
        "worst": worst,
    }


def registration_pictures(
    solution: Solution, measured: Measurements, untuned: DisplacementField | None
) -> dict[str, str]:
    """As data URIs."""
    field, fixed, moving = solution.result.field, solution.pair.fixed, solution.pair.moving
    grid, start = grid_in_3d(field.grid), affine_in_3d(field.initial_matrix)
    planes = planes_through(grid, telling_point(measured.previews))
    with_start = solution.result.init != "none" and solution.result.transform == "deformable"
    overlay = edge_picture if solution.result.data_term == CROSS_CONTRAST else overlay_picture

    stored = [plane.points_mm for plane in planes]
    stages = {"before": stored}
    if with_start:
        stages["aligned"] = [apply_affine(start, points) for points in stored]
    for stage, through in (("untuned", untuned), ("after", field)):
        if through:
            stages[stage] = [displaced(through, points) for points in stored]
    fixed_slices = _slices(fixed, "fixed", [stored])[0]
    if (inside := cone_beam_view(moving)) is not None:
        # Its rim would be the strongest edge.
        moving = Volume(np.where(inside.reshape(moving.grid.shape), moving.array, np.float32(np.nan)), moving.grid)
    pictures = {
        stage: overlay(planes, fixed_slices, slices)
        for stage, slices in zip(stages, _slices(moving, "moving", list(stages.values())), strict=True)
    }
    pictures["field"] = field_picture(
        planes, stages["after"], start if solution.result.transform == "deformable" else np.eye(4)
    )
    if untuned:
        moved: list[Doubles] = [
            points + new - old for points, new, old in zip(stored, stages["after"], stages["untuned"], strict=True)
        ]
        pictures["change"] = field_picture(planes, moved, np.eye(4))
    pictures["jacobian"] = jacobian_picture(
        _jacobian_planes(measured, planes), measured.jacobian, measured.previews, measured.sliding_folds
    )
    if measured.errors:
        pictures["landmarks"] = landmark_chart(measured.errors, with_start=with_start)
    return {name: picture_uri(picture) for name, picture in pictures.items()}


def image_names(record: Record) -> dict[str, str]:
    """DICOM exports name their folders after the patient, so those names are not shown."""
    return {
        role: f"phase {source['phase']}"
        if "phase" in source
        else "a DICOM series"
        if "series_uid" in source
        else Path(source["image"]).name
        for role, source in record.inputs.items()
    }


def _slices(volume: Volume, role: str, stages: list[list[Doubles]]) -> list[list[np.ndarray]]:
    """The image at each set of points, scaled to its window; NaN beyond it."""
    grid, window = grid_in_3d(volume.grid), intensity_window(volume, role)
    stack = np.asarray(volume.array, np.float32).reshape(1, *grid.shape)

    def scaled(points: Doubles) -> np.ndarray:
        return (values_at_points(stack, grid, points, outside=np.nan)[0] - window.low) / (window.high - window.low)

    return [[scaled(points) for points in stage] for stage in stages]


def _jacobian_planes(measured: Measurements, usual: list[Plane]) -> list[Plane]:
    """Folding must be seen, so where there is any, the planes go through the worst voxel."""
    if not measured.folding["folded_voxels"]:
        return usual
    grid = grid_in_3d(measured.jacobian.grid)
    worst = np.where(measured.sliding_folds, np.inf, measured.jacobian.array).argmin()
    return planes_through(grid, grid.to_world(np.unravel_index(worst, grid.shape)[::-1]))

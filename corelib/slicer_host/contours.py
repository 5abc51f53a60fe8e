"""Segments that are planar contours, as SlicerRT loads them. Slicer by itself cannot turn those into voxels."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import slicer
import vtk
from vtk.util import numpy_support

from corelib.files import writing
from corelib.geometry import Grid, Volume
from corelib.geometry.arrays import Doubles, apply_affine
from corelib.geometry.grid import box_round, corners_mm
from corelib.slicer_host.segmentations import nothing_shown
from corelib.slicer_host.transforms import FLIP, linear_matrix

_PLANAR = "Planar contour"


class Outline(NamedTuple):
    name: str
    colour: tuple[float, ...]
    contours: list[Doubles]


def outlines_of(node: Any, transform: Any) -> list[Outline] | None:
    """Of the visible segments, in LPS. None for any other node, or where the transform would bend the planes."""
    is_planar = isinstance(node, slicer.vtkMRMLSegmentationNode) and (
        node.GetSegmentation().GetSourceRepresentationName() == _PLANAR
    )
    if not is_planar or (matrix := linear_matrix(transform)) is None:
        return None
    segmentation, display, outlines = node.GetSegmentation(), node.GetDisplayNode(), []
    for name in segmentation.GetSegmentIDs():
        segment = segmentation.GetSegment(name)
        if (not display or display.GetSegmentVisibility(name)) and (
            contours := [apply_affine(matrix, points) for points in _contours(segment.GetRepresentation(_PLANAR))]
        ):
            outlines.append(Outline(segment.GetName(), segment.GetColor(), contours))
    if not outlines:
        raise nothing_shown(node)
    return outlines


def write_outlines(outlines: Sequence[Outline], path: Path) -> None:
    """As the least of a structure set, so that a job reads them just as it would have read the original."""
    from pydicom import uid

    from corelib.io.dicom.objects import item, save

    drawn = [
        item(
            ReferencedROINumber=number,
            ROIDisplayColor=[round(255 * part) for part in outline.colour],
            ContourSequence=[
                item(ContourGeometricType="CLOSED_PLANAR", ContourData=points.round(4).ravel().tolist())
                for points in outline.contours
            ],
        )
        for number, outline in enumerate(outlines, 1)
    ]
    named = [item(ROINumber=number, ROIName=own.name.replace("\\", "/")) for number, own in enumerate(outlines, 1)]
    values = {"SOPClassUID": uid.RTStructureSetStorage, "Modality": "RTSTRUCT"}
    with writing(path) as target:
        save(target, {**values, "StructureSetROISequence": named, "ROIContourSequence": drawn}, implicit=True)


def mask_of(outlines: Sequence[Outline], grid: Grid) -> Volume:
    """Without the kernels, which Slicer's own Python lacks when jobs run in another."""
    from corelib.geometry.labels import nearest_labels
    from corelib.geometry.planar import coverage_of

    mask, slices = np.zeros(grid.shape, np.uint8), np.arange(grid.shape[0], dtype=float)
    for name, _, contours in outlines:
        if coverage := coverage_of(name, contours, grid, slices, exclusive=False):
            box, part = box_round(grid, corners_mm(coverage.grid), 0)
            mask[box] |= nearest_labels(coverage, part, np.eye(4)) > 0.5
    return Volume(mask, grid)


def _contours(shape: Any) -> Iterator[Doubles]:
    """SlicerRT ends each line with its first point."""
    if not (shape and shape.GetNumberOfPoints()):
        return
    points, members = FLIP * numpy_support.vtk_to_numpy(shape.GetPoints().GetData()), vtk.vtkIdList()
    for cell in range(shape.GetNumberOfCells()):
        shape.GetCellPoints(cell, members)
        numbers = list(map(members.GetId, range(members.GetNumberOfIds())))
        if len(numbers) > 2:
            yield points[numbers[:-1] if numbers[0] == numbers[-1] else numbers]

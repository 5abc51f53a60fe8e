"""Volumes, masks and markups to and from our types, in world coordinates."""

from collections.abc import Callable
from typing import Any

import numpy as np
import slicer
import vtk
from vtk.util import numpy_support

from corelib.errors import ChronoRegError
from corelib.geometry import Grid, Landmarks, Volume
from corelib.geometry.arrays import Doubles
from corelib.geometry.grid import corners_mm
from corelib.geometry.structures import Structure, boxed
from corelib.slicer_host.segmentations import merged_label_map, segment_label_maps
from corelib.slicer_host.transforms import FLIP, to_world

Placing = Callable[[Any], Any]
"""It gives the transform under which a node is taken, or None."""
_SAME_PLACE_MM = 0.02


def volume_from_node(node: Any, placing: Placing = to_world) -> Volume:
    """A volume, label map or segmentation as it is seen: under its transforms, and with only its visible segments."""
    voxels, grid = voxels_and_grid(node, placing)
    if voxels.shape != grid.shape:
        raise ChronoRegError(
            f"'{node.GetName()}' has several values per voxel.", "Convert it with Vector to Scalar Volume."
        )
    return Volume(voxels, grid)


def voxels_and_grid(node: Any, placing: Placing = to_world) -> tuple[np.ndarray, Grid]:
    """The voxels have a last axis if each has several values."""
    check_type(node, ("vtkMRMLScalarVolumeNode", "vtkMRMLSegmentationNode"), "volume or segmentation")
    if node.IsA("vtkMRMLSegmentationNode"):
        return _placed(merged_label_map(node), placing(node))
    image = node.GetImageData()
    if not image or not image.GetPointData().GetScalars() or not image.GetNumberOfPoints():
        raise ChronoRegError(f"'{node.GetName()}' is empty.", "Choose a volume that holds an image.")
    return _placed(node, placing(node))


def own_grid(node: Any) -> Grid:
    """Of a volume, without its transforms."""
    return _placed(node, None)[1]


def corners_of(node: Any, transform: Any) -> list[list[float]]:
    corners = FLIP * corners_mm(own_grid(node))
    return [list(transform.TransformPoint(corner)) for corner in corners] if transform else corners.tolist()


def require_unmoved(node: Any, corners: list[list[float]] | None, placing: Placing) -> None:
    """Where it still exists. Reopening a scene may change the order of its corners."""
    if not (node and corners):
        return
    now = np.array(corners_of(node, placing(node))) if node.GetImageData() else np.full((1, 3), np.inf)
    if np.linalg.norm(now[:, None] - corners, axis=-1).min(axis=0).max() > _SAME_PLACE_MM:
        raise ChronoRegError(
            f"'{node.GetName()}' has been moved, cropped or hardened since this result.", "Undo that, or run it again."
        )


def _placed(node: Any, transform: Any) -> tuple[np.ndarray, Grid]:
    linear = vtk.vtkTransform()
    if transform and not slicer.vtkMRMLTransformNode.IsGeneralTransformLinear(transform, linear):
        bent = type(node)()
        bent.CopyOrientation(node)
        bent.SetAndObserveImageData(vtk.vtkImageData())
        bent.GetImageData().DeepCopy(node.GetImageData())
        bent.ApplyTransform(transform)
        node, linear = bent, vtk.vtkTransform()
    index_to_ras = vtk.vtkMatrix4x4()
    node.GetIJKToRASMatrix(index_to_ras)
    matrix = slicer.util.arrayFromVTKMatrix(linear.GetMatrix()) @ slicer.util.arrayFromVTKMatrix(index_to_ras)
    image = node.GetImageData()
    voxels = numpy_support.vtk_to_numpy(image.GetPointData().GetScalars())
    grid = _grid(FLIP[:, None] * matrix[:3], image)
    return voxels.reshape(*grid.shape, *voxels.shape[1:]), grid


def structures_from_node(node: Any, placing: Placing = to_world) -> list[Structure]:
    """A segmentation's visible segments that have any content. Unlike in its label map, they may overlap."""
    structures, transform = [], placing(node)
    for number, segment, labels in segment_label_maps(node):
        voxels, grid = _placed(labels, transform)
        coverage = boxed(voxels > 0, grid)
        structures.append(
            Structure(name=segment.GetName(), number=number, colour=segment.GetColor(), coverage=coverage)
        )
    return structures


def fill_volume_node(node: Any, volume: Volume) -> None:
    slicer.util.updateVolumeFromArray(node, volume.array)
    node.SetIJKToRASMatrix(slicer.util.vtkMatrixFromArray(np.diag([*FLIP, 1]) @ volume.grid.index_to_world))
    if node.GetScene():
        node.CreateDefaultDisplayNodes()


def add_segment(node: Any, inside: np.ndarray, grid: Grid, name: str, colour: tuple[float, ...]) -> None:
    fill_volume_node(labels := slicer.vtkMRMLLabelMapVolumeNode(), Volume(inside, grid))
    image = slicer.vtkSlicerSegmentationsModuleLogic.CreateOrientedImageDataFromVolumeNode(labels)
    image.UnRegister(None)
    node.AddSegmentFromBinaryLabelmapRepresentation(image, name, colour)


def landmarks_from_node(node: Any) -> Landmarks:
    check_type(node, ("vtkMRMLMarkupsNode",), "point list")
    rows = range(node.GetNumberOfControlPoints())
    if not rows:
        raise ChronoRegError(f"'{node.GetName()}' has no points.", "Place some, or leave the landmarks out.")
    labels = [node.GetNthControlPointLabel(row) for row in rows]
    for row in rows:
        # Leaving it out would pair every later point with the wrong partner.
        if node.GetNthControlPointPositionStatus(row) != node.PositionDefined:
            raise ChronoRegError(
                f"The point '{labels[row]}' of '{node.GetName()}' is not placed.",
                "Place it, or delete it in both lists.",
            )
    return Landmarks(FLIP * slicer.util.arrayFromMarkupsControlPoints(node, world=True), labels=labels)


def fill_markups_node(node: Any, landmarks: Landmarks) -> None:
    with slicer.util.NodeModify(node):
        for point, label in zip(landmarks.points_mm, landmarks.labels, strict=True):
            node.AddControlPoint(vtk.vtkVector3d(*(FLIP * point)), label)


def _grid(index_to_lps: Doubles, image: Any) -> Grid:
    spacing = np.linalg.norm(index_to_lps[:, :3], axis=0)
    return Grid(
        shape=image.GetDimensions()[::-1],
        spacing_mm=spacing,
        origin_mm=index_to_lps @ (*image.GetExtent()[::2], 1),
        direction=index_to_lps[:, :3] / spacing,
    )


def check_type(node: Any, classes: tuple[str, ...], kind: str) -> None:
    if not (isinstance(node, slicer.vtkMRMLNode) and any(map(node.IsA, classes))):
        given = f"'{node.GetName()}'" if isinstance(node, slicer.vtkMRMLNode) else repr(node)
        raise ChronoRegError(f"{given} is not a {kind} node.")

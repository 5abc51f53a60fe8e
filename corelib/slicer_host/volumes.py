"""Volumes, masks and markups to and from our types, in world coordinates."""

from contextlib import suppress
from typing import Any

import numpy as np
import slicer
import vtk
from vtk.util import numpy_support

from corelib.errors import ChronoRegError
from corelib.geometry import Grid, Landmarks, Volume
from corelib.geometry.arrays import Doubles
from corelib.geometry.structures import Structure, boxed
from corelib.slicer_host.transforms import FLIP, to_world


class _EmptyError(ChronoRegError):
    pass


def volume_from_node(node: Any, segment: str | None = None) -> Volume:
    """A volume, label map or segmentation as it is seen: under its transforms, and with only its visible segments."""
    voxels, grid = voxels_and_grid(node, segment)
    if voxels.shape != grid.shape:
        raise ChronoRegError(
            f"'{node.GetName()}' has several values per voxel. Convert it with Vector to Scalar Volume."
        )
    return Volume(voxels, grid)


def voxels_and_grid(node: Any, segment: str | None = None) -> tuple[np.ndarray, Grid]:
    """The voxels have a last axis if each has several values."""
    _check_type(node, ("vtkMRMLScalarVolumeNode", "vtkMRMLSegmentationNode"), "volume or segmentation")
    name, transform = node.GetName(), to_world(node)
    if node.IsA("vtkMRMLSegmentationNode"):
        node = _label_map(node, [segment] if segment else _visible_segments(node))
    image = node.GetImageData()
    if not image or not image.GetPointData().GetScalars() or not image.GetNumberOfPoints():
        raise ChronoRegError(f"'{name}' is empty. Choose a volume that holds an image.")
    linear = vtk.vtkTransform()
    if transform and not slicer.vtkMRMLTransformNode.IsGeneralTransformLinear(transform, linear):
        bent = type(node)()
        bent.CopyOrientation(node)
        bent.SetAndObserveImageData(vtk.vtkImageData())
        bent.GetImageData().DeepCopy(image)
        bent.ApplyTransform(transform)
        node, linear = bent, vtk.vtkTransform()
    index_to_ras = vtk.vtkMatrix4x4()
    node.GetIJKToRASMatrix(index_to_ras)
    matrix = slicer.util.arrayFromVTKMatrix(linear.GetMatrix()) @ slicer.util.arrayFromVTKMatrix(index_to_ras)
    image = node.GetImageData()
    voxels = numpy_support.vtk_to_numpy(image.GetPointData().GetScalars())
    grid = _grid(FLIP[:, None] * matrix[:3], image)
    return voxels.reshape(*grid.shape, *voxels.shape[1:]), grid


def structures_from_node(node: Any) -> list[Structure]:
    """A segmentation's visible segments that have any content. Unlike in its label map, they may overlap."""
    structures = []
    for number, name in enumerate(_visible_segments(node), 1):
        segment = node.GetSegmentation().GetSegment(name)
        with suppress(_EmptyError):
            labels = volume_from_node(node, name)
            coverage = boxed(labels.array > 0, labels.grid)
            structures.append(
                Structure(name=segment.GetName(), number=number, colour=segment.GetColor(), coverage=coverage)
            )
    if not structures:
        raise ChronoRegError(f"'{node.GetName()}' has no visible segment with any content. Show the segments to use.")
    return structures


def fill_volume_node(node: Any, volume: Volume) -> None:
    slicer.util.updateVolumeFromArray(node, volume.array)
    node.SetIJKToRASMatrix(slicer.util.vtkMatrixFromArray(np.diag([*FLIP, 1]) @ volume.grid.index_to_world))
    if node.GetScene():
        node.CreateDefaultDisplayNodes()


def landmarks_from_node(node: Any) -> Landmarks:
    _check_type(node, ("vtkMRMLMarkupsNode",), "point list")
    rows = range(node.GetNumberOfControlPoints())
    if not rows:
        raise ChronoRegError(f"'{node.GetName()}' has no points. Place some, or leave the landmarks out.")
    labels = [node.GetNthControlPointLabel(row) for row in rows]
    for row in rows:
        # Leaving it out would pair every later point with the wrong partner.
        if node.GetNthControlPointPositionStatus(row) != node.PositionDefined:
            raise ChronoRegError(
                f"The point '{labels[row]}' of '{node.GetName()}' is not placed. Place it, or delete it in both lists."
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


def _visible_segments(node: Any) -> list[str]:
    display = node.GetDisplayNode()
    return [own for own in node.GetSegmentation().GetSegmentIDs() if not display or display.GetSegmentVisibility(own)]


def _label_map(node: Any, segments: list[str]) -> Any:
    """Made from a copy and outside the scene, which must not change."""
    copy, shown = slicer.vtkMRMLSegmentationNode(), vtk.vtkStringArray()
    segmentation = copy.GetSegmentation()
    segmentation.DeepCopy(node.GetSegmentation())
    for name in segments:
        shown.InsertNextValue(name)
    image, matrix = slicer.vtkOrientedImageData(), vtk.vtkMatrix4x4()
    if shown.GetNumberOfValues() and segmentation.CreateRepresentation("Binary labelmap"):
        extent = segmentation.EXTENT_UNION_OF_EFFECTIVE_SEGMENTS_PADDED
        copy.GenerateMergedLabelmapForAllSegments(image, extent, None, shown)
    if image.IsEmpty():
        raise _EmptyError(f"'{node.GetName()}' has no visible segment with any content. Show the segments to use.")
    image.GetImageToWorldMatrix(matrix)
    plain = vtk.vtkImageData()
    plain.SetDimensions(image.GetDimensions())
    plain.GetPointData().SetScalars(image.GetPointData().GetScalars())
    index_to_ras = slicer.util.arrayFromVTKMatrix(matrix)
    index_to_ras[:, 3] = index_to_ras @ (*image.GetExtent()[::2], 1)
    labels = slicer.vtkMRMLLabelMapVolumeNode()
    labels.SetIJKToRASMatrix(slicer.util.vtkMatrixFromArray(index_to_ras))
    labels.SetAndObserveImageData(plain)
    return labels


def _check_type(node: Any, classes: tuple[str, ...], kind: str) -> None:
    if not (isinstance(node, slicer.vtkMRMLNode) and any(map(node.IsA, classes))):
        given = f"'{node.GetName()}'" if isinstance(node, slicer.vtkMRMLNode) else repr(node)
        raise ChronoRegError(f"{given} is not a {kind} node.")

"""A segmentation's visible segments as label maps. They are made from a copy, because the scene must not change."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import slicer
import vtk

from corelib.errors import ChronoRegError


def merged_label_map(node: Any) -> Any:
    copy = _converted(node)
    if not (labels := _label_map(copy, copy.GetSegmentation().GetSegmentIDs())):
        raise nothing_shown(node)
    return labels


def segment_label_maps(node: Any) -> Iterator[tuple[int, Any, Any]]:
    """The number among the visible ones, the segment and the label map of each that has any content."""
    copy, is_empty = _converted(node), True
    for number, name in enumerate(copy.GetSegmentation().GetSegmentIDs(), 1):
        if labels := _label_map(copy, [name]):
            is_empty = False
            yield number, copy.GetSegmentation().GetSegment(name), labels
    if is_empty:
        raise nothing_shown(node)


def write_segments(node: Any, transform: Any, path: Path) -> None:
    """The visible ones that have any content, under a transform or None, as a .seg.nrrd."""
    copy, storage = _converted(node), slicer.vtkMRMLSegmentationStorageNode()
    segmentation = copy.GetSegmentation()
    segmentation.SetSourceRepresentationName("Binary labelmap")
    for name in segmentation.GetSegmentIDs():
        if not _label_map(copy, [name]):
            segmentation.RemoveSegment(name)
    if not segmentation.GetNumberOfSegments():
        raise nothing_shown(node)
    if transform:
        copy.ApplyTransform(transform)
    storage.SetFileName(str(path))
    storage.CropToMinimumExtentOn()
    if not storage.WriteData(copy):
        raise ChronoRegError(f"Slicer could not write '{node.GetName()}' to {path.parent}.")


def _converted(node: Any) -> Any:
    """Converting surfaces or contours is slow, so it is done once, and only for what is visible."""
    copy, display = slicer.vtkMRMLSegmentationNode(), node.GetDisplayNode()
    segmentation = copy.GetSegmentation()
    segmentation.DeepCopy(node.GetSegmentation())
    for name in segmentation.GetSegmentIDs():
        if display and not display.GetSegmentVisibility(name):
            segmentation.RemoveSegment(name)
    if not segmentation.GetNumberOfSegments():
        raise nothing_shown(node)
    if not segmentation.CreateRepresentation("Binary labelmap"):
        raise ChronoRegError(
            f"Slicer cannot turn '{node.GetName()}' into voxels.", "Take it out of any warping transform."
        )
    return copy


def nothing_shown(node: Any) -> ChronoRegError:
    return ChronoRegError(f"'{node.GetName()}' has no visible segment with any content.", "Show the segments to use.")


def _label_map(converted: Any, segments: list[str]) -> Any:
    """None where they are empty."""
    shown, image, matrix = vtk.vtkStringArray(), slicer.vtkOrientedImageData(), vtk.vtkMatrix4x4()
    for name in segments:
        shown.InsertNextValue(name)
    extent = slicer.vtkSegmentation.EXTENT_UNION_OF_EFFECTIVE_SEGMENTS_PADDED
    converted.GenerateMergedLabelmapForAllSegments(image, extent, None, shown)
    if image.IsEmpty():
        return None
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

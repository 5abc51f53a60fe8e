"""Our fields are linear between voxels, but Slicer makes every grid transform cubic when it loads it."""

from typing import Any

import slicer

_ATTRIBUTE = "ChronoReg.Interpolation"


def keep_linear(node: Any) -> None:
    """Of a transform, or of a sequence of them."""
    node.SetAttribute(_ATTRIBUTE, "linear")
    if node.IsA("vtkMRMLSequenceNode"):
        for number in range(node.GetNumberOfDataNodes()):
            keep_linear(node.GetNthDataNode(number))
    elif grid := node.GetTransformFromParentAs("vtkOrientedGridTransform", False, True):
        grid.SetInterpolationModeToLinear()


def restore_after_loading() -> None:
    """Call once, when a module is loaded."""

    def restore(scene: Any, _: str) -> None:
        for node in slicer.util.getNodesByClass("vtkMRMLTransformNode", scene):
            if node.GetAttribute(_ATTRIBUTE):
                keep_linear(node)
        for sequence in slicer.util.getNodesByClass("vtkMRMLSequenceNode", scene):
            if sequence.GetAttribute(_ATTRIBUTE):
                keep_linear(sequence)

    slicer.mrmlScene.AddObserver(slicer.mrmlScene.EndImportEvent, restore)

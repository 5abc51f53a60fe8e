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
        for kind in ("vtkMRMLTransformNode", "vtkMRMLSequenceNode"):
            for node in slicer.util.getNodesByClass(kind, scene):
                if node.GetAttribute(_ATTRIBUTE):
                    keep_linear(node)

    slicer.mrmlScene.AddObserver(slicer.mrmlScene.EndImportEvent, restore)

"""Our fields are linear between voxels, but Slicer makes every grid transform cubic when it loads it."""

from typing import Any

import slicer

_ATTRIBUTE = "ChronoReg.Interpolation"


def keep_linear(node: Any) -> None:
    node.SetAttribute(_ATTRIBUTE, "linear")
    if grid := node.GetTransformFromParentAs("vtkOrientedGridTransform", False, True):
        grid.SetInterpolationModeToLinear()


def restore_after_loading() -> None:
    """Call once, when a module is loaded."""

    def restore(scene: Any, _: str) -> None:
        for node in slicer.util.getNodesByClass("vtkMRMLTransformNode", scene):
            if node.GetAttribute(_ATTRIBUTE):
                keep_linear(node)

    slicer.mrmlScene.AddObserver(slicer.mrmlScene.EndImportEvent, restore)

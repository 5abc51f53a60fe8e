"""A generated pair in the Sample Data module."""

from pathlib import Path
from typing import Any

import slicer

_NAME = "BreathingChest"


def registerSample() -> None:
    try:
        import SampleData
    except ImportError:
        # That module is not loaded yet; this is called again when Slicer has started.
        return
    SampleData.SampleDataLogic.registerCustomSampleDataSource(
        category="ChronoReg",
        sampleName=_NAME,
        uris="",
        fileNames="",
        nodeNames="Exhale",
        customDownloader=_load,
        thumbnailFileName=str(Path(__file__).parents[1] / f"Resources/Icons/ChronoReg{_NAME}.png"),
    )


def _load(source: Any) -> None:
    slicer.util.setSliceViewerLayers(background=addBreathingChest()["fixed"], fit=True)


def addBreathingChest(spacingMm: tuple[float, float, float] = (2.0, 2.0, 2.5)) -> dict[str, Any]:
    """The new nodes, under the names that the logic takes them by."""
    from corelib.samples import breathing_pair
    from corelib.slicer_host.additions import Additions
    from corelib.slicer_host.volumes import fill_markups_node, fill_volume_node

    pair, add, nodes = breathing_pair(spacing_mm=spacingMm), Additions().add, {}
    for role, name, volume, points in (
        ("fixed", "Exhale", pair.exhale, pair.exhale_points),
        ("moving", "Inhale", pair.inhale, pair.inhale_points),
    ):
        nodes[role] = add("vtkMRMLScalarVolumeNode", name)
        fill_volume_node(nodes[role], volume)
        markups = nodes[f"{role}Landmarks"] = add("vtkMRMLMarkupsFiducialNode", f"{name} landmarks")
        fill_markups_node(markups, points)
        markups.CreateDefaultDisplayNodes()
        markups.GetDisplayNode().SetPointLabelsVisibility(False)
        markups.SetLocked(True)
    nodes["fixedMask"] = add("vtkMRMLLabelMapVolumeNode", "Exhale lungs")
    fill_volume_node(nodes["fixedMask"], pair.exhale_lungs)
    return nodes

"""Generated patients in the Sample Data module."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import slicer

if TYPE_CHECKING:
    from corelib.geometry import Volume
    from corelib.geometry.structures import Structure

SPACING_MM = 2.0, 2.0, 2.5
_CHEST_WINDOW = -1000, 400


def register_sample(name: str, first: str, add: Callable[[], dict[str, Any]], module: Path) -> None:
    """`first` names the node that is shown: the first that `add` returns. The `module`'s folder has the thumbnail."""
    try:
        import SampleData
    except ImportError:
        # That module is not loaded yet; this is called again when Slicer has started.
        return
    SampleData.SampleDataLogic.registerCustomSampleDataSource(
        category="ChronoReg",
        sampleName=name,
        uris="",
        fileNames="",
        nodeNames=first,
        customDownloader=partial(_load, add),
        thumbnailFileName=str(module / f"Resources/Icons/ChronoReg{name}.png"),
    )


def _load(add: Callable[[], dict[str, Any]], source: Any) -> None:
    from corelib.slicer_host.sequences import frames_of

    first = next(iter(add().values()))
    shown = (
        first[0] if isinstance(first, list) else frames_of(first).proxy if first.IsA("vtkMRMLSequenceNode") else first
    )
    slicer.util.setSliceViewerLayers(background=shown, fit=True)


class SamplePatient:
    """Its nodes go under a study of their own, as if they had been loaded from DICOM."""

    def __init__(self, study: str) -> None:
        hierarchy = slicer.mrmlScene.GetSubjectHierarchyNode()
        patient = hierarchy.CreateSubjectItem(hierarchy.GetSceneItemID(), f"ChronoReg {study} phantom")
        self._study = hierarchy.CreateStudyItem(patient, f"Generated {study}")

    def add(self, kind: str, name: str) -> Any:
        from corelib.slicer_host.hierarchy import place_under

        place_under(
            self._study, [node := slicer.mrmlScene.AddNewNodeByClass(kind, slicer.mrmlScene.GenerateUniqueName(name))]
        )
        return node

    def scan(self, name: str, volume: "Volume") -> Any:
        from corelib.slicer_host.volumes import fill_volume_node

        fill_volume_node(node := self.add("vtkMRMLScalarVolumeNode", name), volume)
        node.GetDisplayNode().AutoWindowLevelOff()
        node.GetDisplayNode().SetWindowLevelMinMax(*_CHEST_WINDOW)
        return node

    def dose(self, name: str, volume: "Volume") -> Any:
        from corelib.slicer_host.doses import mark_dose, tags_saying

        mark_dose(node := self.scan(name, volume), tags_saying(DoseUnits="GY"), float(volume.array.max()), self._study)
        return node

    def structures(self, name: str, structures: list["Structure"], scan: Any) -> Any:
        """Sample Data must work before any package is installed, so they are not resampled."""
        from corelib.slicer_host.volumes import add_segment

        node = self.add("vtkMRMLSegmentationNode", name)
        node.CreateDefaultDisplayNodes()
        node.SetReferenceImageGeometryParameterFromVolumeNode(scan)
        for structure in structures:
            assert structure.coverage
            add_segment(node, structure.coverage.array > 0.5, structure.coverage.grid, structure.name, structure.colour)
        return node

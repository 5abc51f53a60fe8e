"""Generated patients in the Sample Data module."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import slicer

if TYPE_CHECKING:
    from corelib.geometry import Volume
    from corelib.geometry.structures import Structure

_SPACING_MM = 2.0, 2.0, 2.5
_CHEST_WINDOW = -1000, 400


def registerSample() -> None:
    try:
        import SampleData
    except ImportError:
        # That module is not loaded yet; this is called again when Slicer has started.
        return
    for name, first, add in (
        ("BreathingChest", "Exhale", addBreathingChest),
        ("Lung4DCT", "4DCT", addLung4DCT),
        ("LungCourse", "Planning CT", addLungCourse),
    ):
        SampleData.SampleDataLogic.registerCustomSampleDataSource(
            category="ChronoReg",
            sampleName=name,
            uris="",
            fileNames="",
            nodeNames=first,
            customDownloader=partial(_load, add),
            thumbnailFileName=str(Path(__file__).parents[1] / f"Resources/Icons/ChronoReg{name}.png"),
        )


def _load(add: Callable[[], dict[str, Any]], source: Any) -> None:
    from corelib.slicer_host.sequences import frames_of

    first = next(iter(add().values()))
    shown = frames_of(first).proxy if first.IsA("vtkMRMLSequenceNode") else first
    slicer.util.setSliceViewerLayers(background=shown, fit=True)


def addLung4DCT(spacingMm: tuple[float, float, float] = _SPACING_MM, phases: int = 10) -> dict[str, Any]:
    """The sequence `volumes`; `structures`, drawn on its index value `reference`; and a whole treatment's `dose`."""
    from corelib.samples.breathing_study import breathing_study
    from corelib.slicer_host.volumes import fill_volume_node

    study, patient = breathing_study(phases, spacing_mm=spacingMm), _Patient("4DCT")
    sequence, proxy = (
        patient.add("vtkMRMLSequenceNode", "4DCT"),
        patient.scan("4DCT phase", study.phases[study.reference]),
    )
    sequence.SetIndexName("phase")
    sequence.SetIndexUnit("%")
    for name, volume in study.phases.items():
        fill_volume_node(frame := slicer.vtkMRMLScalarVolumeNode(), volume)
        sequence.SetDataNodeAtValue(frame, str(int(name)))
    browser = patient.add("vtkMRMLSequenceBrowserNode", "4DCT browser")
    with slicer.util.NodeModify(browser):
        browser.SetAndObserveMasterSequenceNodeID(sequence.GetID())
        browser.AddProxyNode(proxy, sequence, False)
        browser.SetSelectedItemNumber(list(study.phases).index(study.reference))
    reference = str(int(study.reference))
    structures = patient.structures(f"Structures on phase {reference}", study.structures, proxy)
    return {
        "volumes": sequence,
        "reference": reference,
        "structures": structures,
        "dose": patient.dose("Dose", study.dose),
    }


def addLungCourse(spacingMm: tuple[float, float, float] = _SPACING_MM, fractions: int = 5) -> dict[str, Any]:
    """The arguments of the logic's `accumulateCourse`."""
    from corelib.samples.course import treatment_course

    course, patient = treatment_course(fractions, spacing_mm=spacingMm), _Patient("course")
    return {
        "planning": (planning := patient.scan("Planning CT", course.planning)),
        "structures": patient.structures("Structures", course.structures, planning),
        "plannedDose": patient.dose(f"Planned dose of {course.planned_fractions} fractions", course.planned_dose),
        "planned_fractions": course.planned_fractions,
        "fractions": [
            (patient.scan(f"Day {day} CT", fraction.image), patient.dose(f"Day {day} dose", fraction.dose))
            for day, fraction in enumerate(course.fractions, 1)
        ],
    }


class _Patient:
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
        from corelib.geometry import Volume
        from corelib.slicer_host.volumes import fill_volume_node

        node = self.add("vtkMRMLSegmentationNode", name)
        node.CreateDefaultDisplayNodes()
        node.SetReferenceImageGeometryParameterFromVolumeNode(scan)
        for structure in structures:
            assert structure.coverage
            mask = Volume((structure.coverage.array > 0.5).astype("uint8"), structure.coverage.grid)
            fill_volume_node(labels := slicer.vtkMRMLLabelMapVolumeNode(), mask)
            image = slicer.vtkSlicerSegmentationsModuleLogic.CreateOrientedImageDataFromVolumeNode(labels)
            image.UnRegister(None)
            node.AddSegmentFromBinaryLabelmapRepresentation(image, structure.name, structure.colour)
        return node


def addBreathingChest(spacingMm: tuple[float, float, float] = _SPACING_MM) -> dict[str, Any]:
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

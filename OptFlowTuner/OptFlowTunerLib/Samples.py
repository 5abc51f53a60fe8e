"""Generated patients in the Sample Data module."""

from pathlib import Path
from typing import Any

import slicer

from corelib.slicer_host.sample_data import SPACING_MM, SamplePatient, register_sample


def registerSample() -> None:
    for name, first, add in (
        ("BreathingChest", "Exhale", addBreathingChest),
        ("Lung4DCT", "4DCT", addLung4DCT),
        ("LungCourse", "Planning CT", addLungCourse),
    ):
        register_sample(name, first, add, Path(__file__).parents[1])


def addLung4DCT(spacingMm: tuple[float, float, float] = SPACING_MM, phases: int = 10) -> dict[str, Any]:
    """The sequence `volumes`; `structures`, drawn on its index value `reference`; and a whole treatment's `dose`."""
    from corelib.samples.breathing_study import breathing_study
    from corelib.slicer_host.volumes import fill_volume_node

    study, patient = breathing_study(phases, spacing_mm=spacingMm), SamplePatient("4DCT")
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


def addLungCourse(spacingMm: tuple[float, float, float] = SPACING_MM, fractions: int = 5) -> dict[str, Any]:
    """The arguments of the logic's `accumulateCourse`."""
    from corelib.samples.course import treatment_course

    course, patient = treatment_course(fractions, spacing_mm=spacingMm), SamplePatient("course")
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


def addBreathingChest(spacingMm: tuple[float, float, float] = SPACING_MM) -> dict[str, Any]:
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

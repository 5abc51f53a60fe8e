"""Dose volumes, with the attributes by which SlicerRT knows one."""

import json
from pathlib import Path
from typing import Any

import slicer

from corelib.errors import ChronoRegError
from corelib.slicer_host.hierarchy import inherited

DOSE_ATTRIBUTE = "DicomRtImport.DoseVolume"
_UNIT_NAME, _UNIT_VALUE = "DicomRtImport.DoseUnitName", "DicomRtImport.DoseUnitValue"
_TAGS_ATTRIBUTE = "ChronoReg.DoseTags"
_TAGS = ("DoseUnits", "DoseType", "DoseSummationType", "DoseComment", "ReferencedRTPlanSequence")
_BLUE_TO_RED = "vtkMRMLColorTableNodeReverseRainbow"
_LEAST_SHOWN = 0.05


def tags_in(file: Path) -> dict[str, Any]:
    """What an RTDOSE says of its kind and plan, as DICOM's JSON."""
    from corelib.io.dicom import objects

    with objects.parsing():
        return objects.item(**objects.kept(objects.read_object(file, "RTDOSE"), *_TAGS)).to_json_dict()


def tags_saying(**values: str) -> dict[str, Any]:
    from corelib.io.dicom import objects

    return objects.item(**values).to_json_dict()


def tags_of(node: Any) -> dict[str, Any]:
    """Those that we gave it, or else the unit that SlicerRT gave its study."""
    if own := node.GetAttribute(_TAGS_ATTRIBUTE):
        return json.loads(own)
    unit = node.GetAttribute(DOSE_ATTRIBUTE) and inherited(node, _UNIT_NAME, "Study")
    return tags_saying(DoseUnits=unit.upper()) if unit else {}


def unit_in(tags: dict[str, Any]) -> str:
    """For an axis. Empty where nothing says."""
    return "Gy" if (unit := _said(tags, "DoseUnits")) == "GY" else unit.lower()


def require_gray(node: Any) -> None:
    """For a dose whose file cannot speak for it."""
    tags = tags_of(node)
    if (unit := _said(tags, "DoseUnits") or "GY") != "GY":
        raise ChronoRegError(f"The unit of '{node.GetName()}' is {unit.lower()}.", "Give a dose in Gy.")
    if "EQD2" in _said(tags, "DoseComment").upper():
        raise ChronoRegError(f"'{node.GetName()}' is an EQD2.", "Give the dose itself.")


def mark_dose(node: Any, tags: dict[str, Any], highest: float, study: int) -> None:
    """SlicerRT looks for the unit on the study, and expects the voxels to be in it."""
    unit, hierarchy = _said(tags, "DoseUnits") or "GY", slicer.mrmlScene.GetSubjectHierarchyNode()
    node.SetAttribute(DOSE_ATTRIBUTE, "1")
    node.SetAttribute(_TAGS_ATTRIBUTE, json.dumps(tags))
    for name, value in ((_UNIT_NAME, unit), (_UNIT_VALUE, "1")):
        if study and not hierarchy.GetItemAttribute(study, name):
            hierarchy.SetItemAttribute(study, name, value)
    display = node.GetDisplayNode()
    display.SetAndObserveColorNodeID(_BLUE_TO_RED)
    display.AutoWindowLevelOff()
    display.SetWindowLevelMinMax(0, highest)
    display.SetThreshold(_LEAST_SHOWN * highest, 1e9)
    display.ApplyThresholdOn()
    slicer.modules.colors.logic().AddDefaultColorLegendDisplayNode(node).SetTitleText(unit_in(tags) or "Dose")


def _said(tags: dict[str, Any], keyword: str) -> str:
    from pydicom import Dataset

    return str(Dataset.from_json(tags).get(keyword) or "")

"""Whose a node is, and what it was made on, as the subject hierarchy and the DICOM database know it."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import slicer

from corelib.errors import ChronoRegError

_PATIENT_ID, _STUDY_UID, _SERIES_UID = "0010,0020", "0020,000D", "0020,000E"
# What Slicer's importer makes up for files without an ID begins so.
_NO_ID = "Patient-1."
_SCAN_ROLE = "ChronoRegScan"


def instance_uids(node: Any) -> list[str]:
    return (node.GetAttribute("DICOM.instanceUIDs") or "").split()


def file_of(instance_uid: str) -> Path | None:
    database = getattr(slicer, "dicomDatabase", None)
    path = database and database.fileForInstance(instance_uid)
    return Path(path) if path and Path(path).is_file() else None


def files_of_series(node: Any) -> list[Path]:
    """For a node that names no instances, as SlicerRT's doses do not."""
    database, uid = getattr(slicer, "dicomDatabase", None), series_of(node)
    return [path for path in map(Path, database.filesForSeries(uid)) if path.is_file()] if database and uid else []


def series_of(node: Any) -> str:
    item = _item(node)
    return _tag(node, _SERIES_UID) or (_hierarchy().GetItemUID(item, "DICOM") if item else "")


def inherited(node: Any, attribute: str, level: str) -> str:
    """An attribute of its Patient or Study."""
    item = _item(node)
    return _hierarchy().GetAttributeFromItemAncestor(item, attribute, level) if item else ""


def own_attribute(node: Any, attribute: str) -> str:
    item = _item(node)
    return _hierarchy().GetItemAttribute(item, attribute) if item else ""


def patient_of(node: Any) -> str:
    """The ID under which it was loaded, or "". A sequence's volumes are in no hierarchy, but their files tell."""
    patient = inherited(node, "DICOM.PatientID", "Patient") or _tag(node, _PATIENT_ID)
    return "" if patient.startswith(_NO_ID) else patient.strip().casefold()


def require_one_patient(*nodes: Any) -> None:
    known = [(node, patient) for node in nodes if node and (patient := patient_of(node))]
    if others := [f"'{node.GetName()}'" for node, patient in known if patient != known[0][1]]:
        raise ChronoRegError(
            f"{', '.join(dict.fromkeys(others))} and '{known[0][0].GetName()}' have different patient IDs.",
            "If that is meant, choose 'Other patient'.",
        )


def is_drawn_on(structures: Any, image: Any) -> bool | None:
    """None where it cannot be told. A study's phases may share one series, so the slices decide first."""
    if (scan := _scan_of(structures)) and isinstance(image, slicer.vtkMRMLNode) and image.GetScene() is scan.GetScene():
        return scan is image
    drawn, slices = set(own_attribute(structures, "DICOM.ReferencedInstanceUIDs").split()), set(instance_uids(image))
    series = own_attribute(structures, "DicomRtImport.RoiReferencedSeriesUid")
    # plastimatch gives the series' UID as an image's.
    if (drawn := drawn - {series}) and slices:
        return bool(drawn & slices)
    return series == own if series and (own := series_of(image)) else None


def require_drawn_on(structures: Any, image: Any, remedy: str = "") -> None:
    if structures and image and is_drawn_on(structures, image) is False:
        raise ChronoRegError(
            f"'{structures.GetName()}' was made on another series or phase than '{image.GetName()}'.",
            f"{remedy} If it holds for that one too, choose 'Any series'.".strip(),
        )


def mark_drawn_on(node: Any, image: Any) -> None:
    """So that our own structures and doses cannot be taken for another scan's either."""
    if isinstance(image, slicer.vtkMRMLVolumeNode):
        node.SetNodeReferenceID(_SCAN_ROLE, image.GetID())


def lying_on(image: Any) -> list[Any]:
    """What we made on it, and still shares its transform."""
    nodes = slicer.util.getNodesByClass("vtkMRMLTransformableNode")
    return [
        node for node in nodes if _scan_of(node) is image and node.GetTransformNodeID() == image.GetTransformNodeID()
    ]


def _scan_of(node: Any) -> Any:
    return node.GetNodeReference(_SCAN_ROLE) if isinstance(node, slicer.vtkMRMLNode) else None


def study_of(*nodes: Any) -> int:
    """The item of the first that has a study, or 0."""
    hierarchy = _hierarchy()
    for node in filter(None, nodes):
        item, uid = _item(node), _tag(node, _STUDY_UID)
        study = item and hierarchy.GetItemAncestorAtLevel(item, "Study")
        if study := study or (uid and hierarchy.GetItemByUID("DICOM", uid)):
            return study
    return 0


def place_under(study: int, nodes: Iterable[Any]) -> None:
    hierarchy = _hierarchy()
    for node in nodes if study else ():
        if node.GetScene() and not (node.GetHideFromEditors() or node.IsA("vtkMRMLPlotSeriesNode")):
            hierarchy.SetItemParent(_item(node) or hierarchy.CreateItem(study, node), study)


def _hierarchy() -> Any:
    return slicer.mrmlScene.GetSubjectHierarchyNode()


def _item(node: Any) -> int:
    is_ours = isinstance(node, slicer.vtkMRMLNode) and node.GetScene() is slicer.mrmlScene
    return _hierarchy().GetItemByDataNode(node) if is_ours else 0


def _tag(node: Any, tag: str) -> str:
    uids = instance_uids(node) if isinstance(node, slicer.vtkMRMLNode) else []
    path = file_of(uids[0]) if uids else None
    return slicer.dicomDatabase.fileValue(str(path), tag) if path else ""

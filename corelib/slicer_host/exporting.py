"""Nodes as the files of a job."""

from pathlib import Path
from typing import Any

import numpy as np
import slicer

from corelib.errors import ChronoRegError
from corelib.geometry import DisplacementField, Grid
from corelib.io import write_field, write_landmarks, write_volume
from corelib.io.structures import SEGMENTATION_SUFFIX, StoredStructures, write_structures
from corelib.slicer_host.transforms import FLIP, start_from_node
from corelib.slicer_host.volumes import landmarks_from_node, structures_from_node, volume_from_node, voxels_and_grid


class Exports:
    """`names` says which node each path stands for."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.names: dict[str, str] = {}

    def volume(self, node: Any, role: str) -> Path:
        volume = volume_from_node(node)
        write_volume(volume, path := self._path(node, f"{role}.nrrd"))
        return path

    def picture(self, node: Any, role: str) -> tuple[Path, Grid]:
        """A volume, or one slice in colour."""
        voxels, grid = voxels_and_grid(node)
        if voxels.shape[3:] not in ((3,), (4,)) or len(voxels) > 1:
            return self.volume(node, role), grid
        np.save(path := self._path(node, f"{role}.npy"), voxels[0])
        return path, grid

    def structures(self, node: Any, role: str, image: Any) -> Path:
        """A label map as it is; a segmentation, with its names, on the grid of the volume `image`."""
        if not (isinstance(node, slicer.vtkMRMLNode) and node.IsA("vtkMRMLSegmentationNode")):
            return self.volume(node, role)
        stored, path = StoredStructures(structures_from_node(node)), self._path(node, f"{role}{SEGMENTATION_SUFFIX}")
        write_structures(stored, voxels_and_grid(image)[1], {}, path)
        return path

    def landmarks(self, node: Any, role: str) -> Path:
        landmarks = landmarks_from_node(node)
        write_landmarks(landmarks, path := self._path(node, f"{role}.mrk.json"))
        return path

    def start(self, node: Any, fixed: Any, moving: Any) -> Path:
        start = start_from_node(node, volume_from_node(fixed).grid, moving)
        if isinstance(start, DisplacementField):
            write_field(start, path := self._path(node, "start.nrrd"))
        else:
            from corelib.io.transforms.matrices import write_matrix

            write_matrix(start, path := self._path(node, "start.tfm"))
        return path

    def _path(self, node: Any, name: str) -> Path:
        self.names[str(self._folder / name)] = f"'{node.GetName()}'"
        return self._folder / name


def box_of(given: Any) -> list[float]:
    """Two corners in LPS, from numbers or from the bounds of a ROI."""
    if not isinstance(given, slicer.vtkMRMLNode):
        return np.ravel(given).tolist()
    if not (given.IsA("vtkMRMLMarkupsROINode") and given.GetNumberOfControlPoints()):
        raise ChronoRegError(f"'{given.GetName()}' is not a placed ROI.", "Place one round the target.")
    given.GetRASBounds(bounds := [0.0] * 6)
    return np.sort(FLIP * np.reshape(bounds, (3, 2)).T, axis=0).ravel().tolist()


def isocentre_of(given: Any) -> list[float]:
    if not isinstance(given, slicer.vtkMRMLNode):
        return np.ravel(given).tolist()
    if given.IsA("vtkMRMLMarkupsNode") and given.GetNumberOfControlPoints() != 1:
        raise ChronoRegError(f"The isocentre '{given.GetName()}' must hold one point.", "Place just that one.")
    return landmarks_from_node(given).points_mm[0].tolist()


def patient_of(node: Any) -> str:
    """The ID under which Slicer's DICOM module loaded it, or ""."""
    hierarchy = slicer.mrmlScene.GetSubjectHierarchyNode()
    if not (item := hierarchy and hierarchy.GetItemByDataNode(node)):
        return ""
    return str(hierarchy.GetAttributeFromItemAncestor(item, "DICOM.PatientID", "Patient")).strip().casefold()

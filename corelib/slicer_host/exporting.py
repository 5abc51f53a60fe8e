"""Nodes as the files of a job."""

from pathlib import Path
from typing import Any

import numpy as np
import slicer

from corelib.geometry import Grid
from corelib.io import write_landmarks, write_volume
from corelib.io.structures import SEGMENTATION_SUFFIX, StoredStructures, write_structures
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

    def _path(self, node: Any, name: str) -> Path:
        self.names[str(self._folder / name)] = f"'{node.GetName()}'"
        return self._folder / name


def patient_of(node: Any) -> str:
    """The ID under which Slicer's DICOM module loaded it, or ""."""
    hierarchy = slicer.mrmlScene.GetSubjectHierarchyNode()
    if not (item := hierarchy and hierarchy.GetItemByDataNode(node)):
        return ""
    return str(hierarchy.GetAttributeFromItemAncestor(item, "DICOM.PatientID", "Patient")).strip().casefold()

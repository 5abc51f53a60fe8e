"""Nodes as the files of a job."""

import hashlib
import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import slicer

from corelib.errors import ChronoRegError
from corelib.files import staging
from corelib.geometry import DisplacementField, Grid, Volume
from corelib.io import write_field, write_landmarks, write_volume
from corelib.io.structures import SEGMENTATION_SUFFIX
from corelib.slicer_host import originals
from corelib.slicer_host.contours import mask_of, outlines_of, write_outlines
from corelib.slicer_host.doses import tags_in, tags_of
from corelib.slicer_host.hierarchy import instance_uids, series_of
from corelib.slicer_host.segmentations import write_segments
from corelib.slicer_host.transforms import FLIP, start_from_node, to_world
from corelib.slicer_host.volumes import (
    check_type,
    landmarks_from_node,
    volume_from_node,
    voxels_and_grid,
)


class Exports:
    """`names` says which node each path stands for. `placing` gives the transform under which a node is taken."""

    def __init__(self, folder: Path, placing: Callable[[Any], Any] = to_world) -> None:
        self._folder, self._placing = folder, placing
        self.names: dict[str, str] = {}

    def volume(self, node: Any, role: str) -> Path:
        return self._volume(node, volume_from_node(node, self._placing), f"{role}.nrrd")

    def scan(self, node: Any, role: str, *, as_dicom: bool = True) -> Path:
        """Its DICOM series where it can be, so that the job knows its UIDs, description, date and patient."""
        volume = volume_from_node(node, self._placing)
        if as_dicom and (files := originals.slice_files(node)):
            folder = self._path(node, role, volume, files)
            if not folder.exists():
                with staging(folder.parent) as aside:
                    originals.link_files(files, draft := aside / "series")
                    if originals.holds(draft, volume):
                        draft.replace(folder)
            if folder.exists():
                return folder
        # A report gives the file's name. That of a series' node may hold the patient's.
        name = "" if instance_uids(node) else re.sub(r"[^\w -]+", "_", node.GetName() or "", flags=re.ASCII)[:60]
        return self._volume(node, volume, f"{role}/{name.strip() or role}.nrrd")

    def study(self, phases: Mapping[str, Any]) -> tuple[Path | list[Path], list[str]]:
        """A folder of series, with the values of --phase that name them; or, unless each is one, a file for each."""
        if all(map(originals.slice_files, phases.values())):
            paths = [self.scan(node, f"series/phase-{name}") for name, node in phases.items()]
            sources = [f"{name}=phase-{name}" for name in phases] if all(map(Path.is_dir, paths)) else []
            if sources and len(set(map(series_of, phases.values()))) < len(phases):
                sources = originals.sources_within(paths[0].parent, phases)
            if sources:
                self.names[str(paths[0].parent.absolute())] = "The phases"
                return paths[0].parent, sources
        return [self.volume(node, f"phase-{name}") for name, node in phases.items()], []

    def dose(self, node: Any, role: str) -> tuple[Path, dict[str, Any]]:
        """Its RTDOSE where it can be, so that the job checks it as the command does; and what is known of its kind."""
        check_type(node, ("vtkMRMLScalarVolumeNode",), "dose volume")
        volume = volume_from_node(node, self._placing)
        if file := originals.dose_file(node, volume):
            self.names[str(file.absolute())] = f"'{node.GetName()}'"
            return file, tags_in(file)
        return self._volume(node, volume, f"{role}.nrrd"), tags_of(node)

    def mask(self, node: Any, role: str, image: Any) -> Path:
        if outlines := self._outlines(node):
            return self._volume(node, mask_of(outlines, voxels_and_grid(image)[1]), f"{role}.nrrd")
        return self.volume(node, role)

    def picture(self, node: Any, role: str) -> tuple[Path, Grid]:
        """A volume, or one slice in colour."""
        voxels, grid = voxels_and_grid(node)
        if voxels.shape[3:] not in ((3,), (4,)) or len(voxels) > 1:
            return self.volume(node, role), grid
        np.save(path := self._path(node, f"{role}.npy"), voxels[0])
        return path, grid

    def structures(self, node: Any, role: str) -> Path:
        """Contours, voxels and labels stay as they are: on a scan's grid, small structures would change."""
        if outlines := self._outlines(node):
            content = [part for name, colour, contours in outlines for part in (name, colour, *contours)]
            return self._file(node, f"{role}.dcm", partial(write_outlines, outlines), *content)
        if not isinstance(node, slicer.vtkMRMLSegmentationNode):
            return self.volume(node, role)
        with staging(self._folder) as folder:
            write_segments(node, self._placing(node), draft := folder / f"{role}{SEGMENTATION_SUFFIX}")
            return self._file(node, draft.name, draft.replace, draft.read_bytes())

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

    def _outlines(self, node: Any) -> Any:
        return isinstance(node, slicer.vtkMRMLSegmentationNode) and outlines_of(node, self._placing(node))

    def _volume(self, node: Any, volume: Volume, name: str) -> Path:
        return self._file(node, name, partial(write_volume, volume), volume)

    def _file(self, node: Any, name: str, write: Callable[[Path], object], *content: Any) -> Path:
        if not (path := self._path(node, name, *content)).exists():
            write(path)
        return path

    def _path(self, node: Any, name: str, *content: Any) -> Path:
        path = self._place(name, content)
        self.names[str(path.absolute())] = f"'{node.GetName()}'"
        return path

    def _place(self, name: str, content: Sequence[Any]) -> Path:
        return self._folder / name


class LastingExports(Exports):
    """Each file is named after its content, so that of a node that has not changed is left untouched."""

    def _place(self, name: str, content: Sequence[Any]) -> Path:
        digest = hashlib.sha256()
        for given in content:
            for part in (given.grid, given.array) if isinstance(given, Volume) else (given,):
                # A saved scene's geometry comes back with other last digits.
                part = (part.shape, (part.index_to_world.round(4) + 0).tolist()) if isinstance(part, Grid) else part
                digest.update(np.ascontiguousarray(part).data if isinstance(part, np.ndarray) else repr(part).encode())
        return self._folder / f"{digest.hexdigest()[:20]}-{name}"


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

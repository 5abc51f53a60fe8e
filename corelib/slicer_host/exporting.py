"""Nodes as the files of a job."""

from pathlib import Path
from typing import Any

from corelib.io import write_landmarks, write_volume
from corelib.slicer_host.volumes import landmarks_from_node, volume_from_node


class Exports:
    """`names` says which node each path stands for."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.names: dict[str, str] = {}

    def volume(self, node: Any, role: str) -> Path:
        volume = volume_from_node(node)
        write_volume(volume, path := self._path(node, f"{role}.nrrd"))
        return path

    def landmarks(self, node: Any, role: str) -> Path:
        landmarks = landmarks_from_node(node)
        write_landmarks(landmarks, path := self._path(node, f"{role}.mrk.json"))
        return path

    def _path(self, node: Any, name: str) -> Path:
        self.names[str(self._folder / name)] = f"'{node.GetName()}'"
        return self._folder / name

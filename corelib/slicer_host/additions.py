"""Nodes that a job adds, so that they can be taken back."""

from collections.abc import Iterator
from typing import Any

import slicer


class Additions:
    def __init__(self) -> None:
        self._nodes: list[Any] = []

    def __iter__(self) -> Iterator[Any]:
        return iter(self._nodes)

    def add(self, node_class: str, name: str) -> Any:
        self._nodes.append(slicer.mrmlScene.AddNewNodeByClass(node_class, slicer.mrmlScene.GenerateUniqueName(name)))
        return self._nodes[-1]

    def remove(self, node: Any) -> None:
        self._nodes.remove(node)
        displays = range(node.GetNumberOfDisplayNodes() if node.IsA("vtkMRMLDisplayableNode") else 0)
        for part in (*(node.GetNthDisplayNode(number) for number in displays), node):
            if part and slicer.mrmlScene.IsNodePresent(part):
                slicer.mrmlScene.RemoveNode(part)

    def withdraw(self) -> None:
        while self._nodes:
            self.remove(self._nodes[-1])

"""Sequences, and lists of nodes that stand in for one."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import slicer

from corelib.errors import ChronoRegError


@dataclass(frozen=True)
class Frames:
    """`indices` are the sequence's index values, or a count from 1. `sequence` is None for a list."""

    nodes: list[Any]
    names: list[str]
    indices: list[str]
    sequence: Any = None

    @property
    def browser(self) -> Any:
        browsers = slicer.util.getNodesByClass("vtkMRMLSequenceBrowserNode") if self.sequence else []
        return next((one for one in browsers if one.IsSynchronizedSequenceNode(self.sequence, True)), None)

    @property
    def proxy(self) -> Any:
        """The node that shows the sequence in the scene, if there is one."""
        return self.browser and self.browser.GetProxyNode(self.sequence)

    @property
    def anchors(self) -> list[Any]:
        """The nodes by which the subject hierarchy may know whose they are."""
        return list(filter(None, (self.proxy, self.sequence, *self.nodes)))

    def browsed_to(self, number: int) -> Any:
        """The node that then shows that frame, if there is one."""
        if browser := self.browser:
            browser.SetSelectedItemNumber(number)
        return self.proxy

    def fill(self, sequence: Any, items: Iterable[Any], proxy: Any) -> None:
        """Give `sequence` one item for each frame. Where ours is being browsed, `proxy` follows it."""
        sequence.SetIndexName(self.sequence.GetIndexName() if self.sequence else "image")
        sequence.SetIndexUnit(self.sequence.GetIndexUnit() if self.sequence else "")
        sequence.SetIndexType(self.sequence.GetIndexType() if self.sequence else sequence.NumericIndex)
        for item, index in zip(items, self.indices, strict=True):
            sequence.SetDataNodeAtValue(item, index)
        if browser := self.browser:
            with slicer.util.NodeModify(browser):
                browser.AddSynchronizedSequenceNodeID(sequence.GetID())
                browser.AddProxyNode(proxy, sequence, False)


def frames_of(given: Any) -> Frames:
    """From a sequence node, or a list of nodes."""
    if isinstance(given, slicer.vtkMRMLSequenceNode):
        numbers = range(given.GetNumberOfDataNodes())
        indices = list(map(given.GetNthIndexValue, numbers))
        names = [f"{given.GetName()} at {index} {given.GetIndexUnit()}".strip() for index in indices]
        return Frames(list(map(given.GetNthDataNode, numbers)), names, indices, given)
    if not isinstance(given, list | tuple) or not all(isinstance(node, slicer.vtkMRMLNode) for node in given):
        raise ChronoRegError("Give a list of volume nodes, or a sequence node.")
    return Frames(list(given), [node.GetName() for node in given], [str(k + 1) for k in range(len(given))])

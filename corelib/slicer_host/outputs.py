"""The user's own nodes that a registration fills, and putting the moving volume under its transform."""

from collections.abc import Iterable, Iterator
from typing import Any

import slicer

from corelib.errors import ChronoRegError

_MOVING_ROLE, _REPLACED_ROLE = "ChronoRegMoving", "ChronoRegReplaces"


def check_outputs(transform: Any, volume: Any, inputs: Iterable[Any], fixed: Any, moving: Any) -> None:
    """Filling them must not change an input. The moving volume's own transform may be filled: it is included."""
    for node, kind, word in ((transform, "Transform", "transform"), (volume, "ScalarVolume", "scalar volume")):
        if node is None:
            continue
        is_fit = isinstance(node, slicer.vtkMRMLNode) and node.IsA(f"vtkMRML{kind}Node")
        if not is_fit or (node is volume and node.GetClassName() != "vtkMRMLScalarVolumeNode"):
            raise ChronoRegError(f"The output {word} must be a {word} node, not {type(node).__name__}.")
    if volume and any(node is volume for node in inputs):
        raise ChronoRegError(f"'{volume.GetName()}' is an input, and would be lost.", "Choose another output volume.")
    if transform in (*_parents(fixed), *list(_parents(moving))[1:]):
        raise ChronoRegError(
            f"'{transform.GetName()}' moves the fixed volume, or the moving one's transform.",
            "Choose another output transform.",
        )


def _parents(node: Any) -> Iterator[Any]:
    while isinstance(node, slicer.vtkMRMLTransformableNode) and (node := node.GetParentTransformNode()):
        yield node


def own_parent(node: Any, moving: Any) -> Any:
    """Its transform or, where that is a result for the volume `moving`, the one whose place that has taken."""
    parent = node.GetParentTransformNode()
    return replaced_by(parent) if parent and moving and parent.GetNodeReference(_MOVING_ROLE) is moving else parent


def replaced_by(transform: Any) -> Any:
    return transform.GetNodeReference(_REPLACED_ROLE)


def tie(transform: Any, moving: Any, replaced: Any) -> None:
    """Say whose result a transform is."""
    for role, node in ((_MOVING_ROLE, moving), (_REPLACED_ROLE, None if replaced is transform else replaced)):
        transform.SetNodeReferenceID(role, node.GetID() if node and slicer.mrmlScene.IsNodePresent(node) else None)


def hide_fields() -> None:
    for node in slicer.util.getNodesByClass("vtkMRMLTransformNode"):
        if node.GetNodeReference(_MOVING_ROLE) and node.GetDisplayNode():
            node.GetDisplayNode().SetVisibility2D(False)

"""A module's state in its parameter node, which is saved with the scene."""

import json
from typing import Any

from corelib.errors import ChronoRegError

_FORMAT_VERSION = 1
_VERSION_KEY = "formatVersion"


def stored_value(node: Any, name: str, default: Any) -> Any:
    """Values are JSON. Nodes are node references."""
    return json.loads(node.GetParameter(name) or "null") if name in node.GetParameterNames() else default


def store_value(node: Any, name: str, value: Any) -> None:
    if not node.GetParameter(_VERSION_KEY):
        node.SetParameter(_VERSION_KEY, str(_FORMAT_VERSION))
    node.SetParameter(name, json.dumps(value))


def store_node(node: Any, name: str, other: Any) -> None:
    if not node.GetParameter(_VERSION_KEY):
        store_value(node, _VERSION_KEY, _FORMAT_VERSION)
    node.SetNodeReferenceID(name, other.GetID() if other else None)


def check_format(node: Any) -> None:
    if stored_value(node, _VERSION_KEY, _FORMAT_VERSION) > _FORMAT_VERSION:
        raise ChronoRegError("This scene was saved with a newer ChronoReg.", "Upgrade the extension.")

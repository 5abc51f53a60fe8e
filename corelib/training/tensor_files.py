"""Tensors on disk. Safetensors holds only numbers and text, so loading runs no code."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
from torch import Tensor

from corelib.errors import ChronoRegError
from corelib.files import reading, writing

Tensors = dict[str, Tensor]
_NOTES = "chronoreg"


def write_tensors(tensors: Mapping[str, Tensor], path: Path, notes: Mapping[str, Any] | None = None) -> None:
    metadata = None if notes is None else {_NOTES: json.dumps(notes)}
    with writing(path) as target:
        target.write_bytes(safetensors.torch.save(copied(tensors), metadata))


def read_tensors(path: Path) -> tuple[Tensors, dict[str, Any]]:
    with reading(path):
        try:
            with safetensors.safe_open(path, "pt") as file:
                # Copies, because a file that is still mapped cannot be replaced on Windows.
                tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
                return tensors, json.loads((file.metadata() or {}).get(_NOTES, "{}"))
        except (safetensors.SafetensorError, json.JSONDecodeError) as error:
            raise ChronoRegError(f"It is damaged, or not a safetensors file ({error}).", "Copy it again.") from error


def copied(tensors: Mapping[str, Tensor]) -> Tensors:
    return {name: tensor.detach().to("cpu", copy=True).contiguous() for name, tensor in tensors.items()}


def prefixed(prefix: str, tensors: Mapping[str, Tensor]) -> Tensors:
    return {f"{prefix}/{name}": tensor for name, tensor in tensors.items()}


def under(prefix: str, tensors: Mapping[str, Tensor]) -> Tensors:
    return {
        name.removeprefix(f"{prefix}/"): tensor for name, tensor in tensors.items() if name.startswith(f"{prefix}/")
    }

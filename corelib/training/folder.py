"""A model's folder: its description, its best weights, and the last checkpoint."""

import json
import logging
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from corelib.errors import ChronoRegError
from corelib.files import (
    AnyPath,
    checked_path,
    file_at_fault,
    in_use,
    move_all,
    naming,
    reading,
    require_writable,
    writing,
)
from corelib.records import (
    CHECKPOINT_FILE,
    HISTORY_FILE,
    MODEL_FILE,
    REPORT_FILE,
    RESULT_FILE,
    TEST_FILE,
    read_record,
    write_record,
)
from corelib.results.claims import claiming, require_idle
from corelib.training.process_group import ProcessGroup
from corelib.training.tensor_files import Tensors, read_tensors, write_tensors

WEIGHTS_FILE = "weights.safetensors"
FILES = (RESULT_FILE, REPORT_FILE, TEST_FILE, HISTORY_FILE, MODEL_FILE, WEIGHTS_FILE, CHECKPOINT_FILE)

_FORMAT_VERSION = 1
_ELSEWHERE = "Choose another folder, or pass --overwrite."


_log = logging.getLogger(__name__)

History = list[dict[str, Any]]


@dataclass(frozen=True)
class Checkpoint:
    tensors: Tensors
    history: History


class ModelFolder:
    """What is there stays until the first new checkpoint is ready, also with `overwrite`."""

    def __init__(self, path: AnyPath, kind: str, *, overwrite: bool) -> None:
        self.path, self._kind, self._overwrite = checked_path(path), kind, overwrite
        self._identity: dict[str, Any] = {}
        self._afresh = True
        with naming(self.path, "written"):
            if self.path.exists() and not self.path.is_dir():
                raise ChronoRegError("It is a file.", "Give a folder for the model.")
            require_idle(self.path, "training")
            present = [name for name in FILES if (self.path / name).exists()]
            if RESULT_FILE in present and not overwrite:
                raise ChronoRegError(f"It already holds a finished result. {_ELSEWHERE}")
            if present and CHECKPOINT_FILE not in present and not overwrite:
                raise ChronoRegError(f"The model would replace its {present[0]}. {_ELSEWHERE}")
            require_writable(self.path)

    def resume(self, identity: Mapping[str, Any]) -> Checkpoint | None:
        """The checkpoint of an interrupted run with this identity: all that decides its course."""
        self._identity = json.loads(json.dumps({"kind": self._kind, **identity}))
        if (self.path / RESULT_FILE).exists() or not (self.path / CHECKPOINT_FILE).exists():
            return None
        try:
            checkpoint = self._read_checkpoint()
        except ChronoRegError as error:
            if not self._overwrite:
                raise
            _log.info("Starting anew. %s", str(error).removesuffix(f" {_ELSEWHERE}"))
            return None
        self._afresh = False
        return checkpoint

    def save(self, checkpoint: Checkpoint) -> None:
        notes = {"format_version": _FORMAT_VERSION, "identity": self._identity, "history": checkpoint.history}
        with writing(self.path / CHECKPOINT_FILE) as draft:
            write_tensors(checkpoint.tensors, draft, notes)
            earlier = [self.path / name for name in FILES[:-1] if self._afresh and (self.path / name).is_file()]
            try:
                # The draft's folder is removed afterwards.
                move_all((path, draft.with_name(path.name)) for path in earlier)
            except PermissionError as error:
                raise in_use(f"{file_at_fault(error)} beside it", None) from error
        self._afresh = False

    def publish(self, weights: Tensors, description: Mapping[str, Any]) -> None:
        write_tensors(weights, self.path / WEIGHTS_FILE)
        write_record({"kind": self._kind, **description}, self.path / MODEL_FILE, _FORMAT_VERSION)

    @contextmanager
    def scratch(self, processes: ProcessGroup) -> Iterator[Path]:
        """A hidden folder that the processes share while they train."""
        with ExitStack() as stack:
            name = None
            # Nobody may still be looking at the folder.
            processes.gathered(None)
            if processes.is_main:
                name = stack.enter_context(claiming(self.path, "training")).name
            shared = self.path / str(processes.gathered(name)[0])
            if not all(processes.gathered(shared.is_dir())):
                raise ChronoRegError(f"{self.path}: Not every machine sees this folder.", "Choose one that they share.")
            yield shared
            processes.gathered(None)

    def _read_checkpoint(self) -> Checkpoint:
        tensors, notes = read_tensors(self.path / CHECKPOINT_FILE)
        with naming(self.path, "read"):
            if not {"format_version", "identity", "history"} <= set(notes):
                raise ChronoRegError(f"Its {CHECKPOINT_FILE} is another program's. {_ELSEWHERE}")
            if notes["format_version"] > _FORMAT_VERSION:
                raise ChronoRegError("Its checkpoint was written by a newer ChronoReg.", "Upgrade ChronoReg.")
            # A setting that is newer than the checkpoint is not held against it.
            changes = [
                "the cohort's images or table" if name == "cohort" else f"{name} was {value}"
                for name, value in notes["identity"].items()
                if self._identity.get(name) != value
            ]
            if changes:
                raise ChronoRegError(
                    f"It holds a training that differs from this one: {'; '.join(changes)}. {_ELSEWHERE}"
                )
        return Checkpoint(tensors, notes["history"])


def read_model(path: AnyPath, kind: str) -> tuple[dict[str, Any], Tensors]:
    """The description and the weights."""
    with reading(path) as source:
        folder = source.parent if source.name in FILES and source.is_file() else source
        if not (folder / MODEL_FILE).is_file():
            raise ChronoRegError(f"It has no {MODEL_FILE}.", "Give the folder that a training wrote.")
    description = read_record(folder / MODEL_FILE, _FORMAT_VERSION)
    if description.get("kind") != kind:
        raise ChronoRegError(f"{folder}: It is not a model for {kind}.", "Give the folder of one.")
    return description, read_tensors(folder / WEIGHTS_FILE)[0]

"""A model's folder: its description, its best weights, and the last checkpoint."""

import logging
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from corelib.errors import ChronoRegError, OccupiedError
from corelib.files import AnyPath, file_at_fault, in_use, move_all, naming, reading, writing
from corelib.json_files import read_record, write_record
from corelib.results.claims import claiming, require_idle
from corelib.results.folder import ResultFolder
from corelib.results.names import CHECKPOINT_FILE, MODEL_FILE, RESULT_FILE, WEIGHTS_FILE
from corelib.results.records import TrainingRecord
from corelib.results.resuming import Identity
from corelib.training.process_group import ProcessGroup
from corelib.training.tensor_files import Tensors, read_tensors, write_tensors

_FORMAT_VERSION = 1

_log = logging.getLogger(__name__)

History = list[dict[str, Any]]


@dataclass(frozen=True)
class Checkpoint:
    tensors: Tensors
    history: History


class ModelFolder(ResultFolder):
    """What is there stays until the first new checkpoint is ready, also with `overwrite`."""

    def __init__(self, path: AnyPath, purpose: str, *, overwrite: bool) -> None:
        super().__init__(path, TrainingRecord, overwrite=overwrite)
        self._purpose, self._identity, self._afresh = purpose, Identity(), True
        with naming(self.path, "written"):
            require_idle(self.path, "training")
        self.check(())

    def begun_with(self, setting: str) -> Any:
        """Its value in an interrupted run, or None. `resume` says what is wrong with a checkpoint."""
        if (self.path / CHECKPOINT_FILE).exists() and not (self.path / RESULT_FILE).exists() and not self.overwrite:
            with suppress(ChronoRegError):
                return read_tensors(self.path / CHECKPOINT_FILE)[1].get("identity", {}).get(setting)
        return None

    def resume(self, settings: Any, cohort_digest: str, processes: int) -> Checkpoint | None:
        """The checkpoint of an interrupted run that was asked for alike."""
        more = {"kind": self._purpose, "cohort": cohort_digest, "the number of processes": processes}
        self._identity = Identity(settings, **more)
        if (self.path / RESULT_FILE).exists() or not (self.path / CHECKPOINT_FILE).exists():
            return None
        try:
            checkpoint = self._read_checkpoint()
        except ChronoRegError as error:
            if not self.overwrite:
                raise
            _log.info("Starting anew. %s", error.cause)
            return None
        self._afresh = False
        return checkpoint

    def save(self, checkpoint: Checkpoint) -> None:
        notes = {"format_version": _FORMAT_VERSION, "identity": self._identity.values, "history": checkpoint.history}
        with writing(self.path / CHECKPOINT_FILE) as draft:
            write_tensors(checkpoint.tensors, draft, notes)
            earlier = [self.path / name for name in self.kind.FILES[:0:-1] if self._afresh]
            try:
                # The draft's folder is removed afterwards.
                move_all((path, draft.with_name(path.name)) for path in earlier if path.is_file())
            except PermissionError as error:
                raise in_use(f"{file_at_fault(error)} beside it", None) from error
        self._afresh = False

    def publish(self, weights: Tensors, description: Mapping[str, Any]) -> None:
        write_tensors(weights, self.path / WEIGHTS_FILE)
        write_record({"kind": self._purpose, **description}, self.path / MODEL_FILE, _FORMAT_VERSION)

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
                raise OccupiedError(f"Its {CHECKPOINT_FILE} is another program's.")
            if notes["format_version"] > _FORMAT_VERSION:
                raise ChronoRegError("Its checkpoint was written by a newer ChronoReg.", "Upgrade ChronoReg.")
            self._identity.require_same(notes["identity"], "training")
        return Checkpoint(tensors, notes["history"])


def read_model(path: AnyPath, kind: str, newest_version: int = _FORMAT_VERSION) -> tuple[dict[str, Any], Tensors]:
    """The description and the weights."""
    with reading(path) as source:
        folder = source.parent if source.name in TrainingRecord.FILES and source.is_file() else source
        if not (folder / MODEL_FILE).is_file():
            raise ChronoRegError(f"It has no {MODEL_FILE}.", "Give the folder that a training wrote.")
    if read_record(folder / MODEL_FILE, sys.maxsize).get("kind") != kind:
        raise ChronoRegError(f"{folder}: It is not a model for {kind}.", "Give the folder of one.")
    return read_record(folder / MODEL_FILE, newest_version), read_tensors(folder / WEIGHTS_FILE)[0]

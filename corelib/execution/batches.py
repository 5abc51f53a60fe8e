"""What batches share: each item has a folder of its own, is done once, and fails alone."""

import hashlib
import logging
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from corelib.errors import ChronoRegError, is_gpu_fault, known_cause
from corelib.execution.executors import GPU_FAULT, Outcome, on_cluster, on_this_machine
from corelib.files import naming
from corelib.json_files import read_record, write_record
from corelib.progress import Progress
from corelib.results.folder import ResultFolder
from corelib.results.names import RESULT_FILE
from corelib.results.records import Record, read_result
from corelib.results.resuming import Identity
from corelib.version import __version__

FORMAT_VERSION = 1
# A worker with several threads has still only one GPU.
_ONE_AT_A_TIME = threading.Lock()

_log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class BatchJob(ABC):
    """One item, wherever it runs. `label` is its name in the log. One with a `problem` is not run."""

    NOUN: ClassVar[str]
    BATCH: ClassVar[type[Record]]
    RESULT: ClassVar[type[Record]]
    """The kind whose files it may write."""

    batch: Path
    run: int
    folder_name: str
    label: str
    problem: str
    version: str = __version__

    def known_outcome(self) -> Outcome | None:
        """That of a bad row, or of an item that was finished in this run from the same files."""
        if self.problem:
            return {"error": self.problem}
        with suppress(ChronoRegError, OSError):
            if read_record(self._stamp_file, FORMAT_VERSION).get("finished") == {"run": self.run, **self.stamp()}:
                return self.outcome_of(read_result(self.folder))
        return None

    def __call__(self) -> Outcome:
        try:
            with _ONE_AT_A_TIME:
                # A worker may have died between finishing the item and saying so.
                return self.known_outcome() or self.outcome_of(self._run())
        except Exception as error:
            cause = known_cause(error) or f"An unexpected error: {error!r}. Run this {self.NOUN} alone to see where."
            return {"error": cause, **({GPU_FAULT: True} if is_gpu_fault(error) else {})}

    @property
    def folder(self) -> Path:
        return self.batch / self.folder_name

    @abstractmethod
    def inputs(self) -> list[Path]: ...

    @abstractmethod
    def stamp(self) -> dict[str, Any]:
        """All that a finished item must be done again for, as JSON gives it back."""

    @abstractmethod
    def work(self) -> Record:
        """It may overwrite its folder."""

    @abstractmethod
    def outcome_of(self, record: Record) -> Outcome: ...

    @property
    def _stamp_file(self) -> Path:
        return self.folder / f"{self.NOUN}.json"

    def _run(self) -> Record:
        if self.version != __version__:
            raise ChronoRegError(
                f"A worker has ChronoReg {__version__}, not {self.version}.", "Install the same on all."
            )
        if not (self.batch / str(self.BATCH.PROGRESS_FILE)).is_file():
            raise ChronoRegError(f"A worker does not see {self.batch}.", "Choose a folder that all machines share.")
        stamp = {"run": self.run, **self.stamp()}
        # The stamp marks the folder as the batch's own, whatever state it is left in.
        if not self._stamp_file.exists():
            ResultFolder(self.folder, self.RESULT, overwrite=self.run > 1).check(self.inputs())
        write_record({"finished": None}, self._stamp_file, FORMAT_VERSION)
        record = self.work()
        write_record({"finished": stamp}, self._stamp_file, FORMAT_VERSION)
        return record


def digest_of(files: Iterable[Path]) -> str:
    states = [(path.stat().st_size, int(path.stat().st_mtime)) for path in files if path.is_file()]
    return hashlib.sha256(repr(states).encode()).hexdigest()


def begin_run(folder: ResultFolder, identity: Identity, kind: str) -> int:
    """The number of this run. Overwriting starts a new one, in which no earlier item counts as finished."""
    path = folder.path / str(folder.kind.PROGRESS_FILE)
    earlier = read_record(path, FORMAT_VERSION) if path.is_file() else None
    if earlier and not folder.overwrite:
        with naming(folder.path, "written"):
            identity.require_same(earlier["settings"], kind)
        return int(earlier["run"])
    run = earlier["run"] + 1 if earlier else 1
    write_record({"run": run, "settings": identity.values}, path, FORMAT_VERSION)
    return run


def outcomes_of(jobs: Sequence[BatchJob], out: Path, scheduler: str | None, progress: Progress) -> list[Outcome]:
    """In the jobs' order. While any is still to do, the batch has no result."""
    outcomes = {id(job): outcome for job in jobs if (outcome := job.known_outcome())}
    if waiting := [job for job in jobs if id(job) not in outcomes]:
        whole = f"of {len(jobs)} {jobs[0].NOUN}s"
        _log.info("%d %s are still to do.", len(waiting), whole)
        with naming(out, "written"):
            (out / RESULT_FILE).unlink(missing_ok=True)
        progress(len(outcomes) / len(jobs), f"{len(outcomes)} {whole}")
        with closing(on_cluster(waiting, scheduler) if scheduler else on_this_machine(waiting)) as results:
            for job, outcome in results:
                outcomes[id(job)] = outcome
                verdict = f" Verdict: {grade}." if (grade := outcome.get("verdict")) else ""
                _log.info("%s: %s", job.label, outcome["error"] or f"finished.{verdict}")
                progress(len(outcomes) / len(jobs), f"{len(outcomes)} {whole}")
    return [outcomes[id(job)] for job in jobs]

"""One job in a worker, from the host's side."""

import re
import signal
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from corelib.execution.events import read_events
from corelib.execution.requests import EVENTS_FILE, write_request
from corelib.slicer_host.workers import Interpreter, Worker, keep, warm_worker

# Libraries print these whether or not anything fails.
_REMARK = re.compile(r"\s|$|.*warning|Traceback|Extension modules:", re.IGNORECASE)
_KILLED = (-getattr(signal, "SIGKILL", 9), 137)


class JobProcess:
    def __init__(self, interpreter: Interpreter, folder: Path, task: str, arguments: Mapping[str, Any]) -> None:
        self._folder, self._offset, self._is_fit = folder, 0, False
        write_request(folder, task, arguments)
        (folder / EVENTS_FILE).touch()
        warm = warm_worker(interpreter)
        self._worker, self._may_have_left = warm or Worker(interpreter), bool(warm)
        self._worker.give(folder)

    def new_events(self) -> list[tuple[str, Any]]:
        """The last of a job is "result", "occupied" or "error", even if the worker has died."""
        code = self._worker.exit_code()
        events, self._offset = read_events(self._folder, self._offset)
        by_kind = dict(events)
        self._is_fit = by_kind.get("fit", self._is_fit)
        if code is None or by_kind.keys() & {"result", "error", "occupied"}:
            return events
        if self._may_have_left and not self._offset:
            # It had been idle for long, and ended just as the job came.
            self._worker.stop()
            self._worker, self._may_have_left = Worker(self._worker.interpreter), False
            self._worker.give(self._folder)
            return []
        lines = self._worker.output().splitlines()
        message = f"The job ended without a result (exit code {code}). {crash_cause(code, lines)}"
        return [*events, *(("log", line) for line in lines), ("error", message)]

    def end(self) -> None:
        """Unless the job has run its course, this stops it."""
        if self._is_fit:
            keep(self._worker)
        else:
            self._worker.stop()


def crash_cause(code: int, lines: list[str]) -> str:
    fatal = [line for line in lines if line.startswith(("Fatal Python error", "Windows fatal exception"))]
    said = [] if code in _KILLED else fatal or [line for line in lines if not _REMARK.match(line)]
    return said[-1] if said else "The system may have stopped it for lack of memory."

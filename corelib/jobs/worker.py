"""One job in a process of its own: python -m corelib.jobs.worker FOLDER."""

import gc
import json
import logging
import os
import pkgutil
import sys
import threading
import time
from pathlib import Path
from typing import Any

from corelib.errors import ChronoRegError, out_of_memory
from corelib.jobs.requests import CANCEL_FILE, EVENTS_FILE, read_request
from corelib.settings.packages import REQUIREMENTS, install_command

_TASKS = {
    "register": "corelib.jobs.register:register_files",
    "tune": "corelib.jobs.tune:tune_files",
    "phases": "corelib.jobs.phases:register_phases",
    "train-registration": "corelib.jobs.train_registration:train_files",
    "train-comparison": "corelib.jobs.train_comparison:train_comparison_files",
    "compare": "corelib.jobs.compare:compare_files",
}
_INTERVAL_SECONDS = 0.05


class _Events(logging.Handler):
    """Lines of JSON for the host. A log record with a `point` is a point of a live plot."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self._file, self._latest = path.open("a", encoding="utf-8", buffering=1), ("", 0.0)

    def send(self, kind: str, value: Any) -> None:
        self._file.write(json.dumps([kind, value]) + "\n")

    def progress(self, fraction: float, activity: str) -> None:
        if activity != self._latest[0] or time.monotonic() > self._latest[1] + _INTERVAL_SECONDS:
            self._latest = activity, time.monotonic()
            self.send("progress", [float(fraction), activity])

    def emit(self, record: logging.LogRecord) -> None:
        if hasattr(record, "point"):
            self.send("point", record.point)
        elif record.levelno >= logging.INFO:
            self.send("log", ("Warning: " if record.levelno >= logging.WARNING else "") + record.getMessage())


def main(folder: Path) -> None:
    request, events, logger = read_request(folder), _Events(folder / EVENTS_FILE), logging.getLogger("corelib")
    events.send("pid", os.getpid())
    logger.setLevel(logging.DEBUG)
    logger.addHandler(events)
    try:
        import psutil

        threading.Thread(
            target=_exit_when_unwanted, args=(folder, psutil.Process(request["host"])), daemon=True
        ).start()
        # Searching torch's modules for garbage, as they load and again at the exit, adds seconds to a job.
        gc.disable()
        run = pkgutil.resolve_name(_TASKS[request["task"]])
        gc.freeze()
        gc.enable()
        events.send("result", run(**request["arguments"], progress=events.progress))
    except ChronoRegError as error:
        events.send("error", str(error))
    except MemoryError as error:
        events.send("error", out_of_memory(error))
    except ModuleNotFoundError as error:
        events.send("error", f"This Python lacks {error.name}. Run {install_command(sys.executable, REQUIREMENTS)}")


def _exit_when_unwanted(folder: Path, host: Any) -> None:
    """A thread, because compiling and reading report no progress for a long time. Files are written atomically."""
    while host.is_running() and folder.exists() and not (folder / CANCEL_FILE).exists():
        time.sleep(_INTERVAL_SECONDS)
    os._exit(1)


if __name__ == "__main__":
    main(Path(sys.argv[1]))

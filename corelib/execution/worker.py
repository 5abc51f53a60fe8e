"""A process that does a host's jobs, one after another: python -m corelib.execution.worker FOLDER HOST_PID."""

import faulthandler
import gc
import importlib
import logging
import os
import pkgutil
import sys
import threading
import time
import traceback
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from corelib.errors import ChronoRegError, OccupiedError, is_gpu_fault, known_cause
from corelib.execution.events import Events
from corelib.execution.host_tasks import HOST_TASKS
from corelib.execution.requests import CANCEL_FILE, PID_FILE, PREPARE_FOLDER, read_request, take_next
from corelib.memory import release_freed_memory
from corelib.results.records import TrainingRecord
from corelib.settings.packages import REQUIREMENTS, install_command
from corelib.startup import hasten_process
from corelib.tasks import TASKS

_WATCH_SECONDS, _POLL_SECONDS = 0.05, 0.01
RELEASE_SECONDS, EXIT_SECONDS = 5.0, 600.0
"""Idle for so long, it gives back the memory of its jobs; and then, by ending, that of its libraries."""


def serve(home: Path, host: int) -> None:
    (home / PID_FILE).write_text(str(os.getpid()), encoding="utf-8")
    faulthandler.enable()
    hasten_process()
    threading.Thread(target=_exit_when_unwanted, args=(home, host), daemon=True).start()
    if (home / PREPARE_FOLDER).is_dir():
        # What fails here fails again in the job, which reports it.
        with suppress(Exception):
            request = read_request(home / PREPARE_FOLDER)
            _prepare(request["task"], **request["arguments"])
    while (folder := _next_job(home)) and _run(folder):
        gc.collect()


def _prepare(task: str, device: str | None) -> None:
    """With a `device`, optical flow's kernels are loaded or compiled too."""
    _function_of(task)
    if device:
        from corelib.kernels import load_for_flow, select_kernels
        from corelib.settings.flow import FeatureParameters

        load_for_flow(select_kernels(device), FeatureParameters.method)
        importlib.import_module("corelib.reports.registration")


def _function_of(task: str) -> Any:
    loaded = len(sys.modules)
    function = pkgutil.resolve_name(HOST_TASKS[task]) if task in HOST_TASKS else TASKS[task].load()
    if len(sys.modules) > loaded:
        # Searching torch's modules for garbage, after each job and at the exit, takes long.
        gc.freeze()
    return function


def _next_job(home: Path) -> Path | None:
    began, is_released = time.monotonic(), False
    while not (folder := take_next(home)) and (idle := time.monotonic() - began) < EXIT_SECONDS:
        if idle > RELEASE_SECONDS and not is_released:
            _release_memory()
            is_released = True
        time.sleep(_POLL_SECONDS)
    return folder


def _release_memory() -> None:
    release_freed_memory()
    if cupy := sys.modules.get("cupy"):
        cupy.get_default_memory_pool().free_all_blocks()
    if torch := sys.modules.get("torch"):
        torch.cuda.empty_cache()


def _run(folder: Path) -> bool:
    """Whether this process is fit for another job."""
    logger = logging.getLogger("corelib")
    logger.setLevel(logging.DEBUG)
    with closing(Events(folder)) as events:
        events.send("started", None)
        logger.addHandler(events)
        try:
            request = read_request(folder)
            # The user may have installed a package since the last job.
            importlib.invalidate_caches()
            record = _function_of(request["task"])(**request["arguments"], progress=events.progress)
            ending: tuple[str, Any] = "result", str(record) if isinstance(record, str | Path) else record.content()
            # A training leaves its settings in torch.
            is_fit = not isinstance(record, TrainingRecord)
        except OccupiedError as error:
            ending, is_fit = ("occupied", [error.cause, error.remedy]), True
        except Exception as error:
            ending, is_fit = ("error", _explained(error, events)), isinstance(error, ChronoRegError)
            is_fit = is_fit and not is_gpu_fault(error)
        finally:
            logger.removeHandler(events)
        events.send("fit", is_fit)
        events.send(*ending)
    return is_fit


def _explained(error: Exception, events: Events) -> str:
    if isinstance(error, ChronoRegError | MemoryError):
        return str(known_cause(error))
    if isinstance(error, ModuleNotFoundError):
        return f"This Python lacks {error.name}. Run {install_command(sys.executable, REQUIREMENTS)}"
    for line in traceback.format_exc().splitlines():
        events.send("log", line)
    cause = traceback.format_exception_only(error)[0].splitlines()[0]
    return known_cause(error) or f"The job ended without a result ({cause}). The log has the details."


def _exit_when_unwanted(home: Path, host: int) -> None:
    """A thread, because compiling and reading report no progress for a long time. Files are written atomically."""
    is_host_running = lambda: True  # noqa: E731
    with suppress(ModuleNotFoundError):
        import psutil

        try:
            is_host_running = psutil.Process(host).is_running
        except psutil.NoSuchProcess:
            os._exit(1)
    while is_host_running() and home.exists() and not (home / CANCEL_FILE).exists():
        time.sleep(_WATCH_SECONDS)
    os._exit(1)


if __name__ == "__main__":
    serve(Path(sys.argv[1]), int(sys.argv[2]))

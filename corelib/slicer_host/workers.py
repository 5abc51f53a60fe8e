"""The processes that run jobs. One is kept warm. They need no threads, which starve in Slicer, and no pipes."""

import atexit
import os
import platform
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import corelib
from corelib.errors import ChronoRegError
from corelib.execution.requests import CANCEL_FILE, PID_FILE, PREPARE_FOLDER, give_next, write_request

_GRACE_SECONDS = 0.7
_OUTPUT_FILE = "output.txt"
_SETTINGS = ("CUDA", "CUPY", "MKL", "NUMBA", "OMP", "OPENBLAS", "PYTHON", "PYTORCH")


@dataclass(frozen=True)
class Interpreter:
    python: str
    environment: Mapping[str, str]
    temporary: str

    @property
    def traits(self) -> tuple[object, ...]:
        """A worker serves only jobs that would have started it alike. Libraries set other variables as they load."""
        return (
            self.python,
            self.temporary,
            {key: value for key, value in self.environment.items() if key.startswith(_SETTINGS)},
        )

    @property
    def command(self) -> list[str]:
        if not (found := shutil.which(os.path.expanduser(self.python))):  # noqa: PTH111
            raise ChronoRegError(
                f"{self.python} cannot be started: it is no program.",
                "Under Advanced, choose a Python interpreter or clear that field.",
            )
        # A universal Python would inherit Slicer's x86-64 under Rosetta, and then reject its own arm64 packages.
        is_translated = sys.platform == "darwin" and platform.machine() == "x86_64" and "ARM64" in platform.version()
        native = ["/usr/bin/arch", "-arm64", "-x86_64"] if is_translated and self.python != sys.executable else []
        return [*native, str(Path(found).absolute())]


class Worker:
    def __init__(self, interpreter: Interpreter, prepare: tuple[str, str | None] | None = None) -> None:
        """`prepare` is the task that is likely to come, and the device of its optical flow."""
        self.interpreter, command, self._printed = interpreter, interpreter.command, 0
        self._home = Path(tempfile.mkdtemp(prefix="worker-ChronoReg-", dir=interpreter.temporary))
        try:
            if prepare:
                (self._home / PREPARE_FOLDER).mkdir()
                write_request(self._home / PREPARE_FOLDER, prepare[0], {"device": prepare[1]})
            with (self._home / _OUTPUT_FILE).open("wb") as output:
                self._child = subprocess.Popen(
                    [*command, "-u", "-m", "corelib.execution.worker", str(self._home), str(os.getpid())],
                    cwd=Path(corelib.__file__).parents[1],
                    env=interpreter.environment,
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=subprocess.STDOUT,
                    creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
                )
        except OSError as error:
            shutil.rmtree(self._home, ignore_errors=True)
            raise ChronoRegError(
                f"{interpreter.python} cannot be started ({error.strerror}).", "Choose another Python under Advanced."
            ) from error

    @property
    def is_usable(self) -> bool:
        return self.exit_code() is None and self._home.exists()

    def give(self, folder: Path) -> None:
        self._printed = (self._home / _OUTPUT_FILE).stat().st_size
        give_next(self._home, folder)

    def exit_code(self) -> int | None:
        return self._child.poll()

    def output(self) -> str:
        """Since it was given its job."""
        with suppress(OSError):
            return (self._home / _OUTPUT_FILE).read_bytes()[self._printed :].decode(errors="replace").strip()
        return ""

    def stop(self) -> None:
        """Slicer's Python is a launcher, and killing it would leave the worker running."""
        with suppress(OSError):
            (self._home / CANCEL_FILE).touch()
        with suppress(subprocess.TimeoutExpired):
            self._child.wait(_GRACE_SECONDS)
        if self.exit_code() is None:
            with suppress(OSError, ValueError):
                pid = int((self._home / PID_FILE).read_text(encoding="utf-8"))
                os.kill(pid, getattr(signal, "SIGKILL", signal.SIGTERM))
            self._child.kill()
            self._child.wait()
        shutil.rmtree(self._home, ignore_errors=True)


_idle: list[Worker] = []


def warm_worker(interpreter: Interpreter) -> Worker | None:
    """It is then the caller's, to `keep` or to stop."""
    if _idle and _idle[0].interpreter.traits == interpreter.traits and _idle[0].is_usable:
        return _idle.pop()
    stop_idle_worker()
    return None


def keep(worker: Worker) -> None:
    stop_idle_worker()
    _idle.append(worker)


@atexit.register
def stop_idle_worker() -> None:
    while _idle:
        _idle.pop().stop()

"""A job's child process. It uses no threads, which starve in Slicer, and no pipes, which can fill."""

import json
import os
import signal
import subprocess
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import corelib
from corelib.errors import ChronoRegError
from corelib.jobs.requests import CANCEL_FILE, EVENTS_FILE, write_request

_GRACE_SECONDS = 0.7


class JobProcess:
    def __init__(
        self, python: str, environment: Mapping[str, str] | None, folder: Path, task: str, arguments: Mapping[str, Any]
    ) -> None:
        self._folder, self._offset, self._output = folder, 0, folder / "output.txt"
        self.worker_pid: int | None = None
        write_request(folder, task, arguments)
        (folder / EVENTS_FILE).touch()
        try:
            with self._output.open("wb") as output:
                self._child = subprocess.Popen(
                    [python, "-u", "-m", "corelib.jobs.worker", str(folder)],
                    cwd=Path(corelib.__file__).parents[1],
                    env=environment,
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=subprocess.STDOUT,
                    creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
                )
        except OSError as error:
            raise ChronoRegError(
                f"{python} cannot be started ({error.strerror}). Choose a Python interpreter under Advanced."
            ) from error

    def exit_code(self) -> int | None:
        return self._child.poll()

    def output(self) -> str:
        return self._output.read_text(encoding="utf-8", errors="replace").strip()

    def new_events(self) -> list[tuple[str, Any]]:
        with (self._folder / EVENTS_FILE).open("rb") as file:
            file.seek(self._offset)
            lines = [line for line in file if line.endswith(b"\n")]
        self._offset += sum(map(len, lines))
        events = [(kind, value) for kind, value in map(json.loads, lines)]
        self.worker_pid = dict(events).get("pid", self.worker_pid)
        return events

    def stop(self) -> None:
        """Slicer's Python is a launcher, and killing it would leave the worker running."""
        if self.exit_code() is not None:
            return
        with suppress(OSError):
            (self._folder / CANCEL_FILE).touch()
        deadline = time.monotonic() + _GRACE_SECONDS
        while self.exit_code() is None and time.monotonic() < deadline:
            time.sleep(0.01)
        if self.exit_code() is None:
            with suppress(OSError):
                self.new_events()
                if self.worker_pid:
                    os.kill(self.worker_pid, getattr(signal, "SIGKILL", signal.SIGTERM))
            self._child.kill()
            self._child.wait()

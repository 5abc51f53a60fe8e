"""A running job, as a panel or the console holds it."""

import os
import re
import shutil
import sys
import tempfile
import time
import traceback
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, Protocol, TypeVar

import slicer

from corelib.errors import ChronoRegError, OccupiedError
from corelib.execution.events import sent_field
from corelib.slicer_host.installing import interpreter
from corelib.slicer_host.process import JobProcess
from corelib.tasks import TASKS

if TYPE_CHECKING:
    from corelib.geometry import DisplacementField

Result = TypeVar("Result", covariant=True)
_FLAGS = "|".join({name.replace("_", "-") for task in TASKS.values() for name in task.options})
_FLAG = re.compile(rf"(?<!\S)([Pp]ass |leave out (?=--no-))?--(?:no-)?({_FLAGS})(?![\w-])")


def in_panels_words(message: str) -> str:
    """A job's messages name the command's options."""

    def worded(found: re.Match[str]) -> str:
        return {"pass ": "choose ", "Pass ": "Choose ", "leave out ": "choose "}.get(found[1], "") + repr(
            found[2].replace("-", " ").capitalize()
        )

    return _FLAG.sub(worded, message)


def temporary_folder() -> Path:
    """It lasts until Slicer closes."""
    return _lasting_folder(slicer.app.temporaryPath, "ChronoReg-")


def reports_folder() -> Path:
    """As `temporary_folder`. A browser that is a snap, as on Ubuntu, reads only what is visible in the home folder."""
    if sys.platform == "linux" and os.access(Path.home(), os.W_OK):
        return _lasting_folder(str(Path.home()), "ChronoReg-reports-")
    return temporary_folder()


def _lasting_folder(parent: str, prefix: str) -> Path:
    """Made again if the user, or a cleaner of temporary files, has removed it."""
    (folder := Path(_temporary_directory(parent, prefix).name)).mkdir(0o700, parents=True, exist_ok=True)
    return folder


@cache
def _temporary_directory(parent: str, prefix: str) -> "tempfile.TemporaryDirectory[str]":
    return tempfile.TemporaryDirectory(prefix=prefix, dir=parent, ignore_cleanup_errors=True)


class Loader(Protocol[Result]):
    """What a job does to the scene."""

    def add_points(self, points: list[dict[str, float]]) -> None: ...

    def add_field(self, field: "DisplacementField") -> None: ...

    def load(self, record: dict[str, Any]) -> Result: ...

    def withdraw(self) -> None:
        """Remove all that was added."""


class Job(Generic[Result]):
    """Call `poll()` from a timer until `running` is False, or call `wait()`. Closing the scene cancels it.

    A job that fails or is cancelled leaves the scene as it was.
    """

    def __init__(
        self,
        folder: Path,
        task: str,
        arguments: Mapping[str, Any],
        names: Mapping[str, str],
        loader: Loader[Result],
        overwriting: str | None = None,
    ) -> None:
        """`folder` is deleted afterwards. `names` replaces the paths of exported nodes in messages.

        `overwriting` says how the user can overwrite a result, where that is possible.
        """
        self.running, self.fraction, self.activity = True, 0.0, "Starting"
        self.log: list[str] = []
        self.error: str | None = None
        self.result: Result | None = None
        self._folder, self._names, self._loader, self._overwriting = folder, names, loader, overwriting
        self._process = JobProcess(interpreter(), folder, task, arguments)
        self._closing = slicer.mrmlScene.AddObserver(slicer.mrmlScene.StartCloseEvent, lambda *_: self.cancel())

    def poll(self) -> None:
        if not self.running:
            return
        try:
            self._take(self._process.new_events())
        except (ChronoRegError, OSError, MemoryError) as error:
            self.error = self._named(str(error) or "The memory ran out.")
            self.cancel()
        except Exception as error:
            self.log += traceback.format_exc().splitlines()
            self.error = f"The result could not be brought into the scene ({error!r}). The log has the details."
            self.cancel()

    def wait(self) -> Result:
        """The result. The application stays alive meanwhile."""
        try:
            while self.running:
                time.sleep(0.02)
                slicer.app.processEvents()
                self.poll()
        finally:
            self.cancel()
        if self.result is None:
            raise ChronoRegError(self.error or "The job was cancelled.")
        return self.result

    def cancel(self) -> None:
        if self.running:
            self._end()
            self._loader.withdraw()

    def _take(self, events: list[tuple[str, Any]]) -> None:
        if points := [value for kind, value in events if kind == "point"]:
            self._loader.add_points(points)
        for kind, value in events:
            if kind == "progress":
                self.fraction, self.activity = value
            elif kind == "log":
                self.log.append(self._named(value))
            elif kind == "field":
                self._loader.add_field(sent_field(self._folder, value))
            elif kind == "result":
                self.result = self._loader.load(self._named(value))
                self._end()
            elif kind == "occupied":
                raise ChronoRegError(OccupiedError(*value).worded(self._overwriting))
            elif kind == "error":
                raise ChronoRegError(value)

    def _end(self) -> None:
        self.running = False
        self._process.end()
        slicer.mrmlScene.RemoveObserver(self._closing)
        shutil.rmtree(self._folder, ignore_errors=True)

    def _named(self, content: Any) -> Any:
        if isinstance(content, dict):
            return {key: self._named(value) for key, value in content.items()}
        if isinstance(content, list):
            return list(map(self._named, content))
        if not isinstance(content, str):
            return content
        # One path may begin with another.
        for path in sorted(self._names, key=len, reverse=True):
            content = content.replace(path, self._names[path])
        return in_panels_words(content)

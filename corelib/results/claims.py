"""One process at a time in a folder. Not a file lock, which a killed run can leave behind on a cluster."""

import json
import platform
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import psutil

from corelib.errors import ChronoRegError
from corelib.files import checked_path, naming, remove_staging, staging, staging_folders

_OWNER_FILE = "owner.json"
_held: ContextVar[frozenset[Path]] = ContextVar("held", default=frozenset())


@contextmanager
def claiming(folder: Path, activity: str) -> Iterator[Path]:
    """A hidden folder within it. What killed runs left is removed, as is a folder that was made only for this."""
    with ExitStack() as stack:
        with naming(checked_path(folder), "written"):
            if folder.exists() and not folder.is_dir():
                raise ChronoRegError("It is a file.", "Give a folder for the result.")
            for made in reversed([path for path in (folder, *folder.absolute().parents) if not path.exists()]):
                stack.callback(_remove_if_empty, made)
            claim = stack.enter_context(staging(folder))
            # Marked before looking, so that of two runs that start at once, at least one sees the other.
            (claim / _OWNER_FILE).write_text(json.dumps(_mark(psutil.Process())), encoding="utf-8")
            if folder.resolve() not in _held.get():
                others = staging_folders(folder) - {claim}
                _require_no_owner(others, activity)
                remove_staging(folder, but=staging_folders(folder) - others)
        stack.callback(_held.reset, _held.set(_held.get() | {folder.resolve()}))
        yield claim


def require_idle(folder: Path, activity: str) -> None:
    _require_no_owner(staging_folders(folder), activity)


def _require_no_owner(claims: set[Path], activity: str) -> None:
    if owners := [owner for claim in claims if (owner := _living_owner(claim))]:
        raise ChronoRegError(f"Process {owners[0]} is {activity} in it.", "Wait, or choose another folder.")


def _living_owner(folder: Path) -> int | None:
    """A process on another machine cannot be seen."""
    with suppress(OSError, json.JSONDecodeError, psutil.Error):
        mark = json.loads((folder / _OWNER_FILE).read_text(encoding="utf-8"))
        if mark == _mark(psutil.Process(mark[1])):
            return int(mark[1])
    return None


def _mark(process: psutil.Process) -> list[Any]:
    return [platform.node(), process.pid, round(process.create_time()), process.status() == psutil.STATUS_ZOMBIE]


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()

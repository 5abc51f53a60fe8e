"""The folders through which a host gives jobs to another process. Either side may be any Python."""

import dataclasses
import json
import pkgutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from corelib.errors import ChronoRegError

EVENTS_FILE = "events.jsonl"
# In a worker's own folder.
CANCEL_FILE, PID_FILE, PREPARE_FOLDER, _NEXT_FILE = "cancel", "pid", "prepare", "next.json"
_REQUEST_FILE = "request.json"


def write_request(folder: Path, task: str, arguments: Mapping[str, Any]) -> None:
    request = {"task": task, "arguments": arguments}
    (folder / _REQUEST_FILE).write_text(json.dumps(request, default=_encoded), encoding="utf-8")


def read_request(folder: Path) -> dict[str, Any]:
    return json.loads((folder / _REQUEST_FILE).read_text(encoding="utf-8"), object_hook=_decoded)


def give_next(home: Path, folder: Path) -> None:
    """Tell the worker whose folder is `home` of a job."""
    (draft := home / f"{_NEXT_FILE}.draft").write_text(json.dumps(str(folder)), encoding="utf-8")
    draft.replace(home / _NEXT_FILE)


def take_next(home: Path) -> Path | None:
    try:
        folder = Path(json.loads((home / _NEXT_FILE).read_text(encoding="utf-8")))
        (home / _NEXT_FILE).unlink()
    # On Windows, it may be locked for a moment.
    except (FileNotFoundError, PermissionError):
        return None
    return folder


def _encoded(value: Any) -> Any:
    if isinstance(value, Path):
        return {"$path": str(value.absolute())}
    if dataclasses.is_dataclass(value):
        return {"$type": f"{type(value).__module__}:{type(value).__name__}", **vars(value)}
    if hasattr(value, "tolist"):
        return value.tolist()
    raise ChronoRegError(f"{value!r} cannot be passed to a job.")


def _decoded(content: dict[str, Any]) -> Any:
    if "$path" in content:
        return Path(content["$path"])
    return pkgutil.resolve_name(content.pop("$type"))(**content) if "$type" in content else content

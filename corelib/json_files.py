"""JSON files that carry a format version."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from corelib.errors import ChronoRegError
from corelib.files import AnyPath, reading, writing
from corelib.version import __version__


def read_text(path: Path) -> str:
    """UTF-8. Letters of another encoding are replaced: in JSON, only labels and notes can hold them."""
    return path.read_text(encoding="utf-8-sig", errors="replace")


def parse_json(text: str) -> dict[str, Any]:
    try:
        content = json.loads(text)
    except json.JSONDecodeError as error:
        raise ChronoRegError(f"It is not valid JSON in UTF-8 (line {error.lineno}: {error.msg}).") from error
    if not isinstance(content, dict):
        raise ChronoRegError("It must hold one JSON object, in braces.")
    return content


def read_record(path: AnyPath, newest_version: int) -> dict[str, Any]:
    with reading(path) as source:
        record = parse_json(read_text(source))
        version = record.get("format_version")
        if not isinstance(version, int) or version < 1:
            raise ChronoRegError(f'It needs a "format_version", a whole number such as {newest_version}.')
        if version > newest_version:
            raise ChronoRegError(
                f"Its format version, {version}, is newer than this ChronoReg's.", "Upgrade ChronoReg."
            )
        return record


def write_record(content: Mapping[str, Any], path: AnyPath, version: int) -> None:
    record = {"format_version": version, "chronoreg_version": __version__, **content}
    with writing(path) as target:
        target.write_text(json.dumps(record, indent=2, allow_nan=False) + "\n", encoding="utf-8")

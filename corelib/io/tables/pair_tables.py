"""Tables that list pairs of images."""

import logging
import math
import re
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from corelib.errors import ChronoRegError
from corelib.files import reading
from corelib.io.tables.delimited import Row
from corelib.io.tables.listings import PLAIN_NAME, coded_name, find_column, listed_path, read_listing, require_width
from corelib.settings.inputs import ImageFiles, PairInputs
from corelib.settings.registration import INITS, RegistrationSettings

_FILES = ("mask", "landmarks", "structures", "guides", "guide_structures")
_ROLES = ("fixed", "moving")
_NAMES = ("name", "pair", "case", "id", "subject", "patient")
_PLACES = {"isocentre": 3, "box": 6}
_OPTIONAL = (
    *(f"{role}_{part}" for role in _ROLES for part in (*_FILES, "series")),
    "landmark_coordinates",
    "init",
    "sliding_region",
    *_PLACES,
)

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ListedPair:
    """`folder` stays the same when rows are added or moved. A bad row has a `problem` and no `inputs`."""

    line: int
    name: str
    folder: str
    cells: dict[str, str]
    inputs: PairInputs | None
    problem: str = ""
    settings: dict[str, Any] = field(default_factory=dict)
    """Those of this row alone."""


def read_pairs(path: Path, landmark_coordinates: str | None) -> list[ListedPair]:
    with reading(path) as source:
        header, rows = read_listing(source, "fixed")
        columns = {name: find_column(header, name, required=name in _ROLES) for name in (*_ROLES, *_OPTIONAL)}
        named = [column for name in _NAMES if (column := find_column(header, name, required=False)) is not None][:1]
    if unused := [name for k, name in enumerate(header.cells) if name and k not in [*columns.values(), *named]]:
        _log.warning(
            "These columns are not used: %s. Those that can be are %s.", ", ".join(unused), ", ".join(_OPTIONAL)
        )
    names = [row.cell(named[0]) if named else "" for row in rows]
    counts, pairs, taken = Counter(map(str.casefold, names)), [], dict[str, int]()
    for row, name in zip(rows, names, strict=True):
        cells = {key: row.cell(column) for key, column in columns.items() if column is not None and row.cell(column)}
        is_plain = PLAIN_NAME.fullmatch(name) and counts[name.casefold()] == 1
        # Paths may hold a patient's name.
        folder = name if is_plain else coded_name(name, sorted(cells.items()), "pair")
        try:
            if (first := taken.setdefault(folder, row.line)) != row.line:
                raise ChronoRegError(f"It repeats line {first}.", "Remove it, or give it another name.")
            inputs = _inputs(
                row, header, {"landmark_coordinates": landmark_coordinates or ""} | cells, source.absolute().parent
            )
            pairs.append(
                ListedPair(
                    row.line, name or folder, folder, cells, inputs, settings=_settings(cells, source.absolute().parent)
                )
            )
        except ChronoRegError as error:
            pairs.append(ListedPair(row.line, name or folder, folder, cells, None, str(error)))
    return pairs


def _settings(cells: dict[str, str], folder: Path) -> dict[str, Any]:
    settings: dict[str, Any] = {name: _numbers(name, cells[name]) for name in _PLACES if name in cells}
    if init := cells.get("init"):
        start = init.lower() if init.lower() in INITS else listed_path(init, folder)
        settings["init"] = RegistrationSettings(init=start).init
    return settings


def _numbers(name: str, cell: str) -> tuple[float, ...]:
    """Commas part them, unless spaces or semicolons already do."""
    for separator in (r"\s*[;\s]\s*", r"\s*,\s*"):
        parts = re.split(separator, cell.strip("()[] "))
        with suppress(ValueError):
            numbers = tuple(float(part.rstrip(",").replace(",", ".")) for part in parts)
            if len(numbers) == _PLACES[name] and all(map(math.isfinite, numbers)):
                return numbers
    raise ChronoRegError(f"Its {name}, {cell!r}, is not {_PLACES[name]} numbers.", "Put spaces between them.")


def _inputs(row: Row, header: Row, cells: dict[str, str], folder: Path) -> PairInputs:
    require_width(row, header)

    def files(role: str) -> ImageFiles:
        if role not in cells:
            raise ChronoRegError(f"It names no {role} image.")
        paths = {part: listed_path(cells[key], folder) for part in _FILES if (key := f"{role}_{part}") in cells}
        return ImageFiles(listed_path(cells[role], folder), cells.get(f"{role}_series"), **paths)

    region = listed_path(cells["sliding_region"], folder) if "sliding_region" in cells else None
    return PairInputs(
        files("fixed"), files("moving"), cells["landmark_coordinates"].lower() or None, sliding_region=region
    )

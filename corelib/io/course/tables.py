"""A table of a course's fractions."""

import logging
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from corelib.errors import ChronoRegError
from corelib.files import reading
from corelib.io.course.listing import ListedFraction, Scan
from corelib.io.tables.delimited import Row, unescaped
from corelib.io.tables.listings import find_column, listed_path, read_listing, require_width

_NAMES = ("name", "fraction", "date")
_COLUMNS = ("image", "dose", "series", "fractions", "plan_fractions", "course", "match")
_MOST_FRACTIONS = 200

_log = logging.getLogger(__name__)


def read_fractions(path: Path) -> list[ListedFraction]:
    with reading(path) as source:
        header, rows = read_listing(source, "image")
        columns = {name: find_column(header, name, required=name == "image") for name in _COLUMNS}
        named = [column for name in _NAMES if (column := find_column(header, name, required=False)) is not None]
        columns["name"] = named[0] if named else None
        if unused := [name for k, name in enumerate(header.cells) if name and k not in [*columns.values(), *named]]:
            # With a plan at hand, doses under another heading would silently give way to it.
            if columns["dose"] is None and (meant := [name for name in unused if "dos" in name.casefold()]):
                raise ChronoRegError(f"It has no column 'dose', but has {meant[0]!r}.", "Rename or remove that.")
            _log.warning(
                "These columns are not used: %s. Those that can be are %s.", ", ".join(unused), ", ".join(columns)
            )
        files = [column for name in ("image", "dose") if (column := columns[name]) is not None]
        if empty := [row for row in rows if not any(map(row.cell, files))]:
            # Such as a total, or a day that is still to come.
            _log.warning("These lines name no file, and add nothing: %s.", ", ".join(str(row.line) for row in empty))
        if not (rows := [row for row in rows if row not in empty]):
            raise ChronoRegError("None of its rows names an image.")
        fractions = []
        for number, row in enumerate(rows, 1):
            cells = {name: row.cell(column) for name, column in columns.items() if column is not None}
            try:
                fractions.append(_fraction(row, header, cells, f"{number:02d}", source.absolute().parent))
            except ChronoRegError as error:
                raise error.about(f"Line {row.line}") from error
    return fractions


def _fraction(row: Row, header: Row, cells: Mapping[str, str], number: str, folder: Path) -> ListedFraction:
    require_width(row, header)
    paths = {
        name: listed_path(unescaped(cells[name]), folder) for name in ("image", "dose", "match") if cells.get(name)
    }
    if "image" not in paths:
        raise ChronoRegError("It names no image.", "For a day without a scan, add to another row's fractions.")
    if absent := [name for name, path in paths.items() if not path.exists()]:
        raise ChronoRegError(f"Its {absent[0]}, {cells[absent[0]]}, is not there.", "Paths start from the table.")
    if (course := cells.get("course", "").casefold()) not in ("", "current", "earlier"):
        raise ChronoRegError(f"Its course is {cells['course']!r}.", "Write earlier, current or nothing.")
    return ListedFraction(
        name=unescaped(cells.get("name", "")) or number,
        scan=Scan(paths["image"], cells.get("series") or None),
        doses=(paths["dose"],) if "dose" in paths else (),
        fractions=_count(cells, "fractions"),
        plan_fractions=_count(cells, "plan_fractions"),
        is_earlier=course == "earlier",
        match=paths.get("match"),
    )


def _count(cells: Mapping[str, str], column: str) -> int | None:
    if not (cell := cells.get(column)):
        return None
    with suppress(ValueError):
        if (count := float(cell.replace(",", "."))).is_integer() and 1 <= count <= _MOST_FRACTIONS:
            return int(count)
    raise ChronoRegError(f"Its {column}, {cell!r}, is not a whole number from 1 to {_MOST_FRACTIONS}.")

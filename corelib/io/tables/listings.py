"""What all tables that list files share: named columns, and paths that start from the table."""

import hashlib
import logging
import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path

from corelib.errors import ChronoRegError
from corelib.io.tables import workbooks
from corelib.io.tables.delimited import MAX_ROWS, Row, column_key, rows_under_header, sheet_under_header
from corelib.io.tables.text import read_table_text

UNKNOWN = {"", "-", ".", "?", "na", "n/a", "#n/a", "#nv", "nan", "none", "null"}
"""What people write for a missing value, in lower case."""
PLAIN_NAME = re.compile(r"(?!(?i:con|prn|aux|nul|com\d|lpt\d)$)\w[\w-]{0,59}", re.ASCII)
"""It can name a folder on any system."""
_PLACEHOLDER = re.compile(r"\{([^{}]+)\}")

_log = logging.getLogger(__name__)


def read_listing(path: Path, column: str, *, percentages: bool = False) -> tuple[Row, list[Row]]:
    """The header, which is the row that names `column`, and the rows below it."""
    if path.suffix.lower() in (".xls", ".ods", ".numbers"):
        raise ChronoRegError(f"{path.suffix} tables cannot be read.", "Save it as .xlsx or as CSV UTF-8.")
    if path.suffix.lower() in workbooks.SUFFIXES:
        sheets = workbooks.visible_sheets(path, 2 * MAX_ROWS, percentages=percentages)
        header, rows = sheet_under_header(list(sheets), column)
    else:
        header, rows = rows_under_header(read_table_text(path), column)
    if not rows:
        raise ChronoRegError("It has a header, but no rows.")
    return header, _without_comments(rows)


def find_column(header: Row, name: str, *, required: bool) -> int | None:
    found = [number for number, cell in enumerate(header.cells) if column_key(cell) == column_key(name)]
    if len(found) > 1:
        raise ChronoRegError(f"Line {header.line} has {len(found)} columns named {name!r}.", "Rename all but one.")
    if required and not found:
        raise ChronoRegError(
            f"It has no column {name!r}. Line {header.line} has {', '.join(header.cells)}. Options name other columns."
        )
    return found[0] if found else None


def report_unused(header: Row, columns: Mapping[str, int | None]) -> None:
    """A subject or a split under another name would let one patient into two splits."""
    absent = [role for role, column in columns.items() if column is None]
    unused = [name for column, name in enumerate(header.cells) if name and column not in columns.values()]
    if absent and unused:
        _log.warning(
            "The table has no column named %s, and these are not used: %s. If one is meant, name it with %s.",
            " or ".join(absent),
            ", ".join(unused),
            " or ".join(f"--{role}-column" for role in absent),
        )


def require_width(row: Row, header: Row) -> None:
    if any(row.cells[len(header.cells) :]):
        raise ChronoRegError("It has more cells than the header.", "Put quotes round text that holds the separator.")


def listed_path(cell: str, folder: Path) -> Path:
    path = folder / os.path.expanduser(cell.replace("\\", "/"))  # noqa: PTH111
    if re.search(r"\\x[89a-f][0-9a-f]", cell) and not path.exists():
        raise ChronoRegError(f"The letters of '{cell}' are not UTF-8.", "Save the table as CSV UTF-8.")
    return path


def filling(pattern: str, header: Row) -> Callable[[Row], str]:
    """It puts a row's cells in place of the columns' names in braces."""
    columns = {name: find_column(header, name, required=True) or 0 for name in _PLACEHOLDER.findall(pattern)}
    if not columns:
        raise ChronoRegError(f"The pattern {pattern!r} names no column.", "Put one in braces, as in scans/{ID}.png.")
    return lambda row: _PLACEHOLDER.sub(lambda match: row.cell(columns[match[1]]), pattern)


def coded_name(name: str, content: object, fallback: str) -> str:
    """A folder's name, where `name` is not plain or not unique. Of the `content`, only a digest shows."""
    digest = hashlib.sha256(repr([name, content]).encode()).hexdigest()[:10]
    return f"{re.sub(r'[^A-Za-z0-9]+', '_', name).strip('_')[:40] or fallback}-{digest}"


def _without_comments(rows: list[Row]) -> list[Row]:
    """Where every row starts with #, that is how the subjects are numbered."""
    kept = [row for row in rows if not row.is_comment]
    if kept and (lines := [str(row.line) for row in rows if row.is_comment]):
        _log.warning("These lines of the table start with # and are left out: %s.", ", ".join(lines))
    return kept or rows

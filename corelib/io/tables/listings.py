"""What all tables that list files share: named columns, and paths that start from the table."""

import logging
import os
import re
from collections.abc import Mapping
from pathlib import Path

from corelib.errors import ChronoRegError
from corelib.io.tables import workbooks
from corelib.io.tables.delimited import MAX_ROWS, Row, column_key, rows_under_header, sheet_under_header
from corelib.io.tables.text import read_table_text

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


def _without_comments(rows: list[Row]) -> list[Row]:
    """Where every row starts with #, that is how the subjects are numbered."""
    kept = [row for row in rows if not row.is_comment]
    if kept and (lines := [str(row.line) for row in rows if row.is_comment]):
        _log.warning("These lines of the table start with # and are left out: %s.", ", ".join(lines))
    return kept or rows

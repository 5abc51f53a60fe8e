"""An Excel workbook's cells as text."""

import datetime
import re
import warnings
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import ParseError

from corelib.io.integrity import damaged

SUFFIXES = (".xlsx", ".xlsm")


def visible_sheets(path: Path, most_rows: int, *, percentages: bool = False) -> Iterator[list[list[str]]]:
    """A formula gives the value that was saved with it. With `percentages`, 0.3 that shows as 30% stays so."""
    import openpyxl

    try:
        # It warns of every feature that it would lose on saving.
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
            book = openpyxl.load_workbook(file, read_only=True, data_only=True)
            sheets = [
                _cells(sheet, most_rows, percentages) for sheet in book.worksheets if sheet.sheet_state == "visible"
            ]
    except (zipfile.BadZipFile, zlib.error, KeyError, ParseError, ValueError) as error:
        raise damaged("it is not an Excel workbook, or it has a password") from error
    yield from sheets


def _cells(sheet: Any, most_rows: int, percentages: bool) -> list[list[str]]:
    # Some programs state a wrong size, which would cut rows off.
    sheet.reset_dimensions()
    return [
        [_text(cell, percentages) for cell in cells]
        for cells, _ in zip(sheet.iter_rows(), range(most_rows), strict=False)
    ]


def _text(cell: Any, percentages: bool) -> str:
    value = cell.value
    if percentages and isinstance(value, int | float) and (cell.number_format or "").endswith("%"):
        return f"{100 * value:.4f}%"
    if isinstance(value, datetime.datetime):
        return value.isoformat(" ").removesuffix(" 00:00:00")
    if isinstance(value, datetime.timedelta):
        minutes, seconds = divmod(round(value.total_seconds()), 60)
        return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}"
    if isinstance(value, int | float) and value % 1 == 0:
        # A subject that shows as 007 is stored as 7.
        return str(int(value)).zfill(len(cell.number_format) if set(cell.number_format or "") == {"0"} else 0)
    if isinstance(value, float):
        # A fourth decimal says that the point does not part thousands.
        return re.sub(r"(\.\d{3})$", r"\g<1>0", repr(value))
    return "" if value is None else str(value).strip()

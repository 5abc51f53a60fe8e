"""Delimited text as people and spreadsheets save it."""

import csv
import io
import itertools
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from corelib.errors import ChronoRegError

MAX_ROWS = 1_000_000

# On a tie the earlier wins, so "1,5;2,5" is two numbers.
_SEPARATORS = ("\t", ";", "|", ",", " ")
_SAMPLE_LINES = 200
_HEADER_SETTING = re.compile(r"# *\w+ *= ")
_SPREADSHEET_ERROR = re.compile(r"#([A-Z/0]+[!?]|N/A|NV|#+)")
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def _number_pattern(decimal: str, grouping: str) -> re.Pattern[str]:
    whole = rf"(\d+|[1-9]\d{{0,2}}([{grouping}' ]\d{{3}})+)"
    return re.compile(rf"[+-]?({whole}([{decimal}]\d*)?|[{decimal}]\d+)(e[+-]?\d+)?", re.IGNORECASE | re.ASCII)


_NUMBER_WITH = {".": _number_pattern(".", ","), ",": _number_pattern(",", ".")}
_PLAIN_SIGNS = str.maketrans("\N{MINUS SIGN}\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}", "-  ")


@dataclass(frozen=True)
class Row:
    line: int
    cells: list[str]

    @property
    def is_comment(self) -> bool:
        return self.cells[0].startswith("#") and not _SPREADSHEET_ERROR.fullmatch(self.cells[0])

    def cell(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""


def check_row_count(count: int) -> None:
    if count > MAX_ROWS:
        raise ChronoRegError(f"It has {count:,} rows, over the limit of {MAX_ROWS:,}.", "Split it.")


def is_number(cell: str) -> bool:
    return any(pattern.fullmatch(cell.translate(_PLAIN_SIGNS)) for pattern in _NUMBER_WITH.values())


def split_rows(text: str) -> list[Row]:
    """The rows that are not empty, split by the separator that yields the most numbers."""
    lines = text.rstrip().split("\n")
    check_row_count(sum(1 for line in lines if line.strip() and line[0] != "#") - 2)
    sample = "\n".join([line for line in lines if not _HEADER_SETTING.match(line)][:_SAMPLE_LINES])

    def numbers(separator: str) -> int:
        return sum(is_number(cell) for row in _split(sample, separator) for cell in row.cells)

    return _split_whole(text, max(_SEPARATORS, key=numbers))


def rows_under_header(text: str, column: str) -> tuple[Row, list[Row]]:
    """The header and the rows below it. The header is the first row that names `column`, under any separator."""
    lines = text.split("\n")
    check_row_count(sum(1 for line in lines if line.strip()) - 1)
    sample = "\n".join(lines[:_SAMPLE_LINES])
    header, number = _header([_split(sample, separator) for separator in _SEPARATORS[:-1]], column)
    return header, _below(header, _split_whole(text, _SEPARATORS[number]))


def sheet_under_header(sheets: Sequence[Sequence[list[str]]], column: str) -> tuple[Row, list[Row]]:
    """As `rows_under_header`, in the one sheet that names `column`."""
    tables = [[Row(line, cells) for line, cells in enumerate(sheet, 1) if any(cells)] for sheet in sheets]
    header, number = _header([rows[:_SAMPLE_LINES] for rows in tables], column)
    if sum(any(row.cells == header.cells for row in rows[:_SAMPLE_LINES]) for rows in tables) > 1:
        raise ChronoRegError("Several of its sheets have the same header.", "Put all rows on one, or hide the others.")
    check_row_count(len(tables[number]) - 1)
    return header, _below(header, tables[number])


def column_key(name: str) -> str:
    """Spellings of one column's name have one key."""
    return re.sub(r"[\s_.#-]+", "", name).casefold()


def parse_numbers(rows: Sequence[Row], columns: Sequence[int]) -> list[list[float]]:
    """The cells as numbers, all read with one decimal mark."""
    values = _readings(rows, columns)[0]
    return [values[first : first + len(columns)] for first in range(0, len(values), len(columns))]


def parse_column(rows: Sequence[Row], column: int) -> list[float]:
    """Numbers whose order matters. Beside 457, it would depend on whether 1,234 holds a decimal mark."""
    values, *others = _readings(rows, [column])
    for other in others:
        ranked = [value for _, value in sorted(zip(values, other, strict=True))]
        if ranked != sorted(ranked):
            row = next(row for row, a, b in zip(rows, values, other, strict=True) if a != b)
            raise ChronoRegError(
                f"The mark in {row.cell(column)!r}, in line {row.line}, may part thousands or decimals.",
                "Save the file without thousands separators or, for decimals, add a 0 to that number.",
            )
    return values


def _readings(rows: Sequence[Row], columns: Sequence[int]) -> list[list[float]]:
    """Under each decimal mark that fits, with the one that occurs first."""
    cells = [(row.line, row.cell(column).translate(_PLAIN_SIGNS)) for row in rows for column in columns]
    misfits = {
        mark: next(((line, cell) for line, cell in cells if not pattern.fullmatch(cell)), None)
        for mark, pattern in _NUMBER_WITH.items()
    }
    marks = [mark for mark, misfit in misfits.items() if misfit is None]
    if not marks:
        line, cell = next((pair for pair in cells if not is_number(pair[1])), None) or max(
            filter(None, misfits.values())
        )
        problem = "mixes decimal points and decimal commas" if is_number(cell) else "needs a number"
        raise ChronoRegError(f"Line {line} {problem}, at {cell!r}.", "Correct or remove that line.")
    comma, point = (next((pair for pair in cells if mark in pair[1]), None) for mark in ",.")
    if len(marks) == 2 and comma and point:
        raise ChronoRegError(
            f"Line {comma[0]} has {comma[1]!r} and line {point[0]} has {point[1]!r}, so the decimal mark is unclear.",
            "Save the file without thousands separators.",
        )
    tables = [str.maketrans(mark, ".", ".,' ".replace(mark, "")) for mark in (marks[::-1] if comma else marks)]
    return [[float(cell.translate(to_plain)) for _, cell in cells] for to_plain in tables]


def write_table(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """CSV in which a user's text cannot become a spreadsheet's formula."""
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        for row in itertools.chain([header], rows):
            writer.writerow(
                f"'{cell}" if isinstance(cell, str) and cell.startswith(_FORMULA_STARTS) else cell for cell in row
            )


def write_rows(path: Path, rows: Sequence[Mapping[str, object]], columns: Sequence[str] = ()) -> None:
    """By default a column for each key, in the order in which they first appear."""
    columns = columns or list(dict.fromkeys(name for row in rows for name in row))
    write_table(path, columns, (list(map(row.get, columns)) for row in rows))


def unescaped(cell: str) -> str:
    """The text that `write_table` was given."""
    return cell[1:] if cell.startswith("'") and cell[1:].startswith(_FORMULA_STARTS) else cell


def _header(tables: Sequence[Sequence[Row]], column: str) -> tuple[Row, int]:
    """Also the number of its table. A title may hold the word too, but has fewer cells."""
    rows = [(row, number) for number, table in enumerate(tables) for row in table]
    # With one column, the first separator wins: commas are then most likely part of a path.
    rows.sort(key=lambda found: (-sum(map(bool, found[0].cells)), found[0].line))
    for row, number in rows:
        if column_key(column) in map(column_key, row.cells):
            return row, number
    names = ", ".join(rows[0][0].cells) if rows else ""
    seen = f"Line {rows[0][0].line} has {names[:300]}" if names.isprintable() and names else ""
    raise ChronoRegError(
        f"It has no column {column!r}. {seen or 'It must be xlsx, or CSV or TSV in UTF-8, with a header'}. "
        "Options name other columns."
    )


def _below(header: Row, rows: Sequence[Row]) -> list[Row]:
    return [row for row in rows if row.line > header.line and row.cells != header.cells]


def _split_whole(text: str, separator: str) -> list[Row]:
    """A quote that is never closed would swallow the rows below it."""
    rows = _split(text, separator)
    for row in rows:
        if breaks := sum(cell.count("\n") for cell in row.cells):
            try:
                return _split(text, separator, strict=True)
            except ChronoRegError as error:
                raise ChronoRegError(
                    f"A quote near line {row.line - breaks} is not closed.", "Close or remove it."
                ) from error
    return rows


def _split(text: str, separator: str, *, strict: bool = False) -> list[Row]:
    if separator == " ":
        text = re.sub(r"(?m)^ +| +$", "", text.replace("\t", " "))
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=strict)
    try:
        rows = [Row(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
    except csv.Error as error:
        raise ChronoRegError(f"Line {reader.line_num} is not part of a table ({error}).") from error
    return [row for row in rows if any(row.cells)]

"""Landmarks as rows of numbers: elastix, DIR-Lab, POPI, Learn2Reg and spreadsheets."""

import itertools
import logging
import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from corelib.errors import ChronoRegError
from corelib.geometry import Landmarks
from corelib.io.landmarks.coordinates import StoredPoints
from corelib.io.tables.delimited import Row, is_number, parse_numbers, split_rows, unescaped, write_table
from corelib.settings.inputs import LANDMARK_COORDINATES

_ELASTIX_KINDS = {"point": "lps", "index": "index0"}
_DIRLAB_NAME = re.compile(r"(_|dirlab)(300|4d-75)_\w+_xyz")
_MEANINGS_OF_AXES = {"lps": ("lps",), "ras": ("ras",), "xyz": tuple(LANDMARK_COORDINATES), "ijk": ("index0", "index1")}
_MEANINGS_OF_WORDS = {
    "lps": ("lps",),
    "ras": ("ras",),
    "mm": ("lps", "ras", "image-mm"),
    **dict.fromkeys(("index", "voxel", "voxels", "pixel", "pixels", "px"), ("index0", "index1")),
}
_MOST_LEADING_ROWS = 100
_MOST_REMARKS = 3
_SUMMARY_WORDS = {"average", "grand total", "mean", "median", "std", "stdev", "sum", "total"}
_OTHER_UNITS = {"cm", "m", "um", "µm", "inch"}
_BLANKS = ("", "nan", "na", "n/a")
_LABEL_WORDS = ("label", "name", "landmark", "point", "id")

_log = logging.getLogger(__name__)


def parse_point_table(path: Path, text: str) -> StoredPoints:
    if "OutputPoint" in text and (stored := _transformix(text)):
        return stored
    rows = split_rows(text)
    while rows and _SUMMARY_WORDS & {cell.lower().rstrip(":") for cell in rows[-1].cells} and _has_numbers(rows[-1]):
        _log.warning("%s: line %d sums up the others, and is not read as a point.", path.name, rows.pop().line)
    first = next((index for index, row in enumerate(rows) if _is_data(row)), len(rows))
    for index, row in enumerate(rows[:_MOST_LEADING_ROWS]):
        following = rows[index + 1 :]
        words = [cell.lower() for cell in row.cells if cell]
        if len(words) == 1 and words[0] in _ELASTIX_KINDS and following and is_number(following[0].cells[0]):
            return _elastix(_ELASTIX_KINDS[words[0]], following[0], _uncommented(following[1:]))
        # A header is followed by data, and a title that happens to hold an x and a y by the header.
        remarks = list(itertools.takewhile(lambda below: not _has_numbers(below), following[: _MOST_REMARKS + 1]))
        data = following[len(remarks) :] if len(remarks) <= _MOST_REMARKS else []
        is_last = data and not any(_names_axes(below, data[0]) for below in remarks)
        if is_last and (stored := _under_header(row, remarks, data)):
            return stored
    # A broken first point must not pass for a title.
    while first > 0 and first < len(rows) and not rows[first - 1].is_comment and _is_partial(rows[first - 1]):
        first -= 1
    stored = _without_header(_uncommented(rows[first:]))
    if _DIRLAB_NAME.search(path.name.lower()):
        return replace(stored, meanings=("index1",))
    return stored


def write_csv(landmarks: Landmarks, path: Path) -> None:
    header = ["label", *"lps"[: landmarks.points_mm.shape[1]]]
    write_table(
        path,
        header,
        ([label, *point] for label, point in zip(landmarks.labels, landmarks.points_mm.tolist(), strict=True)),
    )


def write_elastix(landmarks: Landmarks, path: Path) -> None:
    lines = ["point", str(len(landmarks)), *(" ".join(map(repr, point)) for point in landmarks.points_mm.tolist())]
    path.write_text("\n".join(lines) + "\n", encoding="utf-8")


def _has_numbers(row: Row) -> bool:
    return sum(map(is_number, row.cells)) >= 2


def _is_data(row: Row) -> bool:
    return not row.is_comment and _has_numbers(row)


def _is_partial(row: Row) -> bool:
    return all(is_number(cell) or cell.lower() in _BLANKS for cell in row.cells)


def _is_broken_point(row: Row, columns: list[int]) -> bool:
    cells = [row.cell(column).lower() for column in columns]
    return any(is_number(cell) or cell in _BLANKS[1:] for cell in cells) or (len(row.cells) > 1 and not any(cells))


def _uncommented(rows: list[Row]) -> list[Row]:
    return [row for row in rows if not row.is_comment]


def _elastix(meaning: str, count: Row, rows: list[Row]) -> StoredPoints:
    if count.cells[0] != str(len(rows)):
        raise ChronoRegError(
            f"Line {count.line} announces {count.cells[0]} points, but {len(rows)} follow. "
            "The file is truncated, or that count needs correcting."
        )
    return replace(_without_header(rows), meanings=(meaning,))


def _transformix(text: str) -> StoredPoints | None:
    """Its output has the points as they were given, too. Those that it made are meant."""
    lines = [(number, line) for number, line in enumerate(text.split("\n"), 1) if "InputIndex" in line]
    rows = []
    for number, line in lines:
        if not (found := re.search(r"OutputPoint *= *\[(.*?)\]", line)):
            raise ChronoRegError(f"Line {number} has no whole OutputPoint. The file may be truncated.")
        rows.append(Row(number, found[1].split()))
    return replace(_without_header(rows), meanings=("lps",)) if rows else None


def _column_names(header: Row, first: Row) -> list[str]:
    """A header written as a comment, such as "# X Y Z", need not use the separator of the rows."""
    filled = [cell for cell in header.cells if cell]
    if len(filled) > 1 and filled[0] != "#":
        return header.cells
    words = re.findall(r"[^#,;\s]+", " ".join(filled))
    if len(words) == sum(map(bool, first.cells)):
        return [words.pop(0) if cell else "" for cell in first.cells]
    return header.cells


def _words(cell: str) -> list[str]:
    return re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", cell).lower())


def _axis_columns(names: list[list[str]], axes: str) -> list[list[int]]:
    """For each axis, the columns that name it. Empty where these are not the header's axes."""
    found = [[column for column, words in enumerate(names) if axis in words] for axis in axes]
    return [] if not (found[0] and found[1]) or found[0] == found[1] or found[2] in found[:2] else found


def _names_axes(row: Row, first: Row) -> bool:
    names = list(map(_words, _column_names(row, first)))
    return any(_axis_columns(names, axes) for axes in _MEANINGS_OF_AXES)


def _under_header(header: Row, remarks: list[Row], rows: list[Row]) -> StoredPoints | None:
    """`remarks` lie between the header and the points, as a row of units does."""
    names = list(map(_words, _column_names(header, rows[0])))
    for axes, meanings in _MEANINGS_OF_AXES.items():
        if not (found := _axis_columns(names, axes)):
            continue
        if any(len(columns) > 1 for columns in found):
            raise ChronoRegError(
                f"Line {header.line} names a coordinate twice.", "Keep each image's points in its own file."
            )
        columns = [columns[0] for columns in found if columns]
        # A first point that lacks its numbers must not pass for a remark.
        rows = [row for row in remarks if not row.is_comment and _is_broken_point(row, columns)] + rows
        units = [word for row in _uncommented(remarks) for column in columns for word in _words(row.cell(column))]
        words = {*units, *(word for column in columns for word in names[column])}
        if words & _OTHER_UNITS:
            raise ChronoRegError(f"Its coordinates are in {min(words & _OTHER_UNITS)}.", "Convert them to millimetres.")
        for word in words & _MEANINGS_OF_WORDS.keys():
            meanings = tuple(name for name in meanings if name in _MEANINGS_OF_WORDS[word]) or meanings
        label = next((names.index([word]) for word in _LABEL_WORDS if [word] in names), None)
        # Under a header, a row that begins with # but holds coordinates is a point labelled "#1".
        rows = [row for row in rows if not row.is_comment or is_number(row.cell(columns[-1]))]
        labels = None if label is None else [unescaped(row.cell(label)) for row in rows]
        return StoredPoints(np.array(parse_numbers(rows, columns)), labels, meanings)
    return None


def _without_header(rows: list[Row]) -> StoredPoints:
    if not rows:
        raise ChronoRegError("It holds no points. Each needs a line of two or three numbers, in a UTF-8 text file.")
    filled = [column for column in range(max(len(row.cells) for row in rows)) if any(row.cell(column) for row in rows)]
    numeric = [column for column in filled if any(is_number(row.cell(column)) for row in rows)]
    text = [column for column in filled if column not in numeric]
    counting = [[str(start + index) for index in range(len(rows))] for start in (0, 1)]
    if len(numeric) == 4 and [row.cell(numeric[0]) for row in rows] in counting:
        text.append(numeric.pop(0))
    if len(numeric) not in (2, 3):
        widest = max(rows, key=lambda row: sum(map(is_number, row.cells)))
        raise ChronoRegError(
            f"It has {len(numeric)} columns of numbers (line {widest.line}), so its coordinates are unclear.",
            "Add a header line that names the columns x, y and z.",
        )
    labels = [row.cell(text[0]) for row in rows] if text else None
    return StoredPoints(np.array(parse_numbers(rows, numeric)), labels)

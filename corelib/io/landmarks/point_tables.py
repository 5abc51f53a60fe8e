"""Landmarks as rows of numbers: elastix, DIR-Lab, POPI, Learn2Reg and spreadsheets."""

import logging
import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from corelib.errors import ChronoRegError
from corelib.geometry import Landmarks
from corelib.io.landmarks.coordinates import StoredPoints
from corelib.io.tables import Row, is_number, parse_numbers, split_rows, unescaped, write_table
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
_SUMMARY_WORDS = {"average", "grand total", "mean", "median", "std", "stdev", "sum", "total"}
_OTHER_UNITS = {"cm", "m", "um", "µm", "inch"}
_LABEL_WORDS = ("label", "name", "landmark", "point", "id")

_log = logging.getLogger(__name__)


def parse_point_table(path: Path, text: str) -> StoredPoints:
    rows = split_rows(text)
    while rows and _SUMMARY_WORDS & {cell.lower().rstrip(":") for cell in rows[-1].cells} and _has_numbers(rows[-1]):
        _log.warning("%s: line %d sums up the others, and is not read as a point.", path.name, rows.pop().line)
    first = next((index for index, row in enumerate(rows) if _is_data(row)), len(rows))
    for index, row in enumerate(rows[:_MOST_LEADING_ROWS]):
        following = rows[index + 1 :]
        words = [cell.lower() for cell in row.cells if cell]
        if len(words) == 1 and words[0] in _ELASTIX_KINDS and following and is_number(following[0].cells[0]):
            return _elastix(_ELASTIX_KINDS[words[0]], following[0], _uncommented(following[1:]))
        # A header is followed by data, which a title that happens to hold an x and a y is not.
        if following and _has_numbers(following[0]) and (stored := _under_header(row, following)):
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
    return all(is_number(cell) or cell.lower() in ("", "nan", "na", "n/a") for cell in row.cells)


def _uncommented(rows: list[Row]) -> list[Row]:
    return [row for row in rows if not row.is_comment]


def _elastix(meaning: str, count: Row, rows: list[Row]) -> StoredPoints:
    if count.cells[0] != str(len(rows)):
        raise ChronoRegError(
            f"Line {count.line} announces {count.cells[0]} points, but {len(rows)} follow. "
            "The file is truncated, or that count needs correcting."
        )
    return replace(_without_header(rows), meanings=(meaning,))


def _column_names(header: Row, first: Row) -> list[str]:
    """A header written as a comment, such as "# X Y Z", need not use the separator of the rows."""
    filled = [cell for cell in header.cells if cell]
    if len(filled) > 1 and filled[0] != "#":
        return header.cells
    words = re.findall(r"[^#,;\s]+", " ".join(filled))
    if len(words) == sum(map(bool, first.cells)):
        return [words.pop(0) if cell else "" for cell in first.cells]
    return header.cells


def _under_header(header: Row, rows: list[Row]) -> StoredPoints | None:
    cells = _column_names(header, rows[0])
    names = [re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", cell).lower()) for cell in cells]
    for axes, meanings in _MEANINGS_OF_AXES.items():
        found = [[column for column, words in enumerate(names) if axis in words] for axis in axes]
        if not (found[0] and found[1]) or found[0] == found[1] or found[2] in found[:2]:
            continue
        if any(len(columns) > 1 for columns in found):
            raise ChronoRegError(
                f"Line {header.line} names a coordinate twice. Keep each image's points in its own file."
            )
        columns = [columns[0] for columns in found if columns]
        words = {word for column in columns for word in names[column]}
        if words & _OTHER_UNITS:
            raise ChronoRegError(f"Its coordinates are in {min(words & _OTHER_UNITS)}. Convert them to millimetres.")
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
            f"It has {len(numeric)} columns of numbers (line {widest.line}), so its coordinates are unclear. "
            "Add a header line that names the columns x, y and z."
        )
    labels = [row.cell(text[0]) for row in rows] if text else None
    return StoredPoints(np.array(parse_numbers(rows, numeric)), labels)

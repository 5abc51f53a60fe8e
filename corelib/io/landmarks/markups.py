"""3D Slicer's markups: .mrk.json, and .fcsv from Slicer 3 on."""

import csv
import json
import re
from pathlib import Path

import numpy as np

from corelib.errors import ChronoRegError
from corelib.geometry import Landmarks
from corelib.geometry.arrays import Doubles, finite_array
from corelib.io.landmarks.coordinates import StoredPoints
from corelib.io.tables.delimited import check_row_count, parse_numbers, split_rows
from corelib.json_files import parse_json

# Slicer reads a file only if it names a schema. Nothing is fetched.
_SCHEMA = (
    "https://raw.githubusercontent.com/slicer/slicer/master/Modules/Loadable/Markups/Resources/Schema/"
    "markups-schema-v1.0.3.json#"
)
_MM_PER_UNIT = {"mm": 1.0, "um": 0.001}
_FCSV_SYSTEMS = {"0": "ras", "ras": "ras", "1": "lps", "lps": "lps"}
_FCSV_COLUMNS = "id,x,y,z,ow,ox,oy,oz,vis,sel,lock,label,desc,associatedNodeID"


def parse_markups_json(text: str) -> StoredPoints:
    positions: list[Doubles] = []
    labels: list[str] = []
    try:
        for markup in parse_json(text)["markups"]:
            sign = {"LPS": 1, "RAS": -1}[markup.get("coordinateSystem", "LPS").strip().upper()]
            unit = markup.get("coordinateUnits", "mm")
            scale = _MM_PER_UNIT[unit[0] if isinstance(unit, list) else unit] * np.array([sign, sign, 1])
            points = markup.get("controlPoints", [])
            check_row_count(len(labels) + len(points))
            for point in points:
                labels.append(str(point.get("label", "")))
                if point.get("positionStatus", "defined").strip().lower() != "defined":
                    raise ChronoRegError(
                        f"The point {labels[-1]!r} was never placed.", "Place it, or remove it from both lists."
                    )
                positions.append(scale * finite_array(f"The position of {labels[-1]!r}", point["position"], (3,)))
    except (AttributeError, IndexError, KeyError, TypeError) as error:
        raise ChronoRegError(f"It is not a Slicer markups file: an entry is missing or unknown ({error}).") from error
    return StoredPoints(np.reshape(positions, (-1, 3)), labels, ("lps",))


def parse_fcsv(text: str) -> StoredPoints:
    comments = re.findall(r"(?m)^\W*#\s*(\w+)\s*=\s*(.*)$", text)
    header = {key.lower(): re.findall(r"\w+", value.lower()) for key, value in comments}
    # Before the header had a coordinate system, the files were all RAS.
    system = "".join(header.get("coordinatesystem", ["ras"]))
    if system not in _FCSV_SYSTEMS:
        raise ChronoRegError(f"Its CoordinateSystem is {system!r}.", "Save it again from Slicer, as LPS or RAS.")
    columns = header.get("columns") or ["label", "x", "y", "z"]
    if not {"x", "y", "z"} <= set(columns):
        raise ChronoRegError("Its '# columns' line must name x, y and z.")
    rows = [row for row in split_rows(text) if not row.is_comment]
    numbers = np.reshape(parse_numbers(rows, [columns.index(axis) for axis in "xyz"]), (-1, 3))
    labels = [row.cell(columns.index("label")) for row in rows] if "label" in columns else None
    # Slicer appends the placement's status to these columns; 2 means placed.
    if columns[-1] == "associatednodeid":
        for row in rows:
            if row.cell(len(columns)) not in ("", "2"):
                raise ChronoRegError(
                    f"The point on line {row.line} was never placed.", "Place it, or remove it from both lists."
                )
    return StoredPoints(numbers, labels, (_FCSV_SYSTEMS[system],) if header else ("lps", "ras"))


def write_markups_json(landmarks: Landmarks, path: Path, description: str) -> None:
    points = [
        {
            "id": str(number),
            "label": label,
            "description": description,
            "position": position,
            "positionStatus": "defined",
        }
        for number, (label, position) in enumerate(zip(landmarks.labels, _in_3d(landmarks).tolist(), strict=True), 1)
    ]
    markup = {"type": "Fiducial", "coordinateSystem": "LPS", "coordinateUnits": "mm", "controlPoints": points}
    path.write_text(json.dumps({"@schema": _SCHEMA, "markups": [markup]}, indent=2) + "\n", encoding="utf-8")


def write_fcsv(landmarks: Landmarks, path: Path, description: str) -> None:
    with path.open("w", newline="", encoding="utf-8") as file:
        file.write(f"# Markups fiducial file version = 4.11\n# CoordinateSystem = LPS\n# columns = {_FCSV_COLUMNS}\n")
        csv.writer(file, lineterminator="\n").writerows(
            [number, *position, 0, 0, 0, 1, 1, 1, 0, label, description, ""]
            for number, (label, position) in enumerate(
                zip(landmarks.labels, _in_3d(landmarks).tolist(), strict=True), 1
            )
        )


def _in_3d(landmarks: Landmarks) -> Doubles:
    return np.pad(landmarks.points_mm, [(0, 0), (0, 3 - landmarks.points_mm.shape[1])])

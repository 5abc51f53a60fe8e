"""Landmark files."""

from corelib.errors import ChronoRegError
from corelib.files import AnyPath, reading, writing
from corelib.geometry import Grid, Landmarks
from corelib.io.landmarks import markups, point_tables
from corelib.io.landmarks.coordinates import world_points
from corelib.io.tables.text import read_table_text
from corelib.io.verdicts import described
from corelib.json_files import read_text
from corelib.results.verdict import Verdict
from corelib.settings.inputs import LANDMARK_COORDINATES

__all__ = ["read_landmarks", "write_landmarks"]

_MARKUPS_WRITERS = {".json": markups.write_markups_json, ".fcsv": markups.write_fcsv}
_TABLE_WRITERS = {".csv": point_tables.write_csv, ".txt": point_tables.write_elastix}


def read_landmarks(path: AnyPath, *, grid: Grid | None = None, coordinates: str | None = None) -> Landmarks:
    """Read Slicer markups, an elastix point file, or a table of numbers.

    `grid` is that of the image which the points belong to; voxel indices need it. `coordinates` says what
    the numbers mean where the file does not: "lps", "ras", "index0", "index1" or "image-mm".

        points = corelib.read_landmarks("points.csv", grid=fixed.grid, coordinates="index0")
    """
    if coordinates not in (None, *LANDMARK_COORDINATES):
        raise ChronoRegError(f"coordinates must be one of {', '.join(LANDMARK_COORDINATES)}, not {coordinates!r}.")
    with reading(path) as source:
        text = read_text(source) if source.suffix.lower() == ".json" else read_table_text(source)
        if "\0" in text:
            raise ChronoRegError("It is not UTF-8 text.", "Save it as 'CSV UTF-8', or as a Slicer markups file.")
        if source.suffix.lower() == ".json":
            stored = markups.parse_markups_json(text)
        elif source.suffix.lower() == ".fcsv":
            stored = markups.parse_fcsv(text)
        else:
            stored = point_tables.parse_point_table(source, text)
        if not len(stored.numbers):
            raise ChronoRegError("It holds no points.", "Check that it is the right file.")
        return Landmarks(world_points(source, stored, coordinates, grid), labels=stored.labels)


def write_landmarks(landmarks: Landmarks, path: AnyPath, *, verdict: Verdict | None = None) -> None:
    """Write .mrk.json, .fcsv, .csv, or .txt as an elastix point file. All say that they are in LPS.

    corelib.write_landmarks(points, "points.mrk.json")
    """
    with writing(path) as target:
        if (suffix := target.suffix.lower()) in _MARKUPS_WRITERS:
            _MARKUPS_WRITERS[suffix](landmarks, target, described(verdict))
        elif suffix in _TABLE_WRITERS:
            _TABLE_WRITERS[suffix](landmarks, target)
        else:
            raise ChronoRegError("End the name of a landmark file in .mrk.json, .fcsv, .csv or .txt.")

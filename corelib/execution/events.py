"""What a job tells its host, as lines of JSON in the job's folder."""

import json
import logging
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

from corelib.execution.requests import EVENTS_FILE

if TYPE_CHECKING:
    from corelib.geometry import DisplacementField

_FIELD_FILE = "solved.npy"
_PROGRESS_SECONDS = 0.05


class Events(logging.Handler):
    """A log record with a `point` is a point of a live plot, and one with a `field` is a solved registration."""

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self._folder, self._latest = folder, ("", 0.0)
        self._file = (folder / EVENTS_FILE).open("a", encoding="utf-8", buffering=1)

    def close(self) -> None:
        self._file.close()
        super().close()

    def send(self, kind: str, value: Any) -> None:
        self._file.write(json.dumps([kind, value]) + "\n")

    def progress(self, fraction: float, activity: str) -> None:
        if activity != self._latest[0] or time.monotonic() > self._latest[1] + _PROGRESS_SECONDS:
            self._latest = activity, time.monotonic()
            self.send("progress", [float(fraction), activity])

    def emit(self, record: logging.LogRecord) -> None:
        if hasattr(record, "point"):
            self.send("point", record.point)
        elif hasattr(record, "field"):
            self._send_field(record.field)
        elif record.levelno >= logging.INFO:
            self.send("log", ("Warning: " if record.levelno >= logging.WARNING else "") + record.getMessage())

    def _send_field(self, field: "DisplacementField") -> None:
        import numpy as np

        from corelib.geometry.field import components_of
        from corelib.geometry.grid import grid_record

        try:
            np.save(self._folder / _FIELD_FILE, components_of(field))
        except OSError:
            # The host then takes the field from the result.
            return
        self.send("field", {"grid": grid_record(field.grid), "initial_matrix": field.initial_matrix.tolist()})


def sent_field(folder: Path, event: dict[str, Any]) -> "DisplacementField":
    """It maps the file, so let go of it before the folder is removed."""
    import numpy as np

    from corelib.geometry import Grid
    from corelib.geometry.field import adopt_field

    return adopt_field(np.load(folder / _FIELD_FILE, "r"), Grid(**event["grid"]), event["initial_matrix"])


def read_events(folder: Path, offset: int) -> tuple[list[tuple[str, Any]], int]:
    """The whole lines from a place in the file on, and the place after them."""
    with (folder / EVENTS_FILE).open("rb") as file:
        file.seek(offset)
        # One read: line by line, the end of a line that is being written would come as a line of its own.
        lines = [line for line in file.read().splitlines(keepends=True) if line.endswith(b"\n")]
    return [(kind, value) for kind, value in map(json.loads, lines)], offset + sum(map(len, lines))

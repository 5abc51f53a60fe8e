"""One scan of a cohort."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from corelib.errors import ChronoRegError
from corelib.geometry.volume import Volume

Image = Volume | NDArray[Any]
"""An array is a picture, without a place or a scale: (y, x), (y, x, colour) or (z, y, x)."""
Source = Image | Callable[[], Image]


@dataclass(frozen=True, kw_only=True)
class CohortRow:
    """`image` and `label` are volumes, or functions that load them, so that a cohort need not fit in memory.

    `split` is train, val or test. Subjects of one `group` stay in one split. `line` is the row's place in its table,
    for messages. `time`, `target` and `measure` serve `corelib.longitudinal`, where an image may be an array too.

        rows = [CohortRow(subject=path.stem, image=partial(corelib.read_volume, path)) for path in paths]
    """

    subject: str
    image: Source
    label: Source | None = None
    split: str | None = None
    group: str | None = None
    time: float | None = None
    target: float | None = None
    measure: float | None = None
    line: int | None = None

    def __str__(self) -> str:
        return (
            f"Subject {self.subject!r}" if self.line is None else f"Line {self.line} ({self.subject or 'no subject'})"
        )


def loaded(source: Source) -> Volume:
    volume = source() if callable(source) else source
    if not isinstance(volume, Volume):
        raise ChronoRegError(f"It needs a corelib.Volume, or a function that returns one, not {type(volume).__name__}.")
    return volume

"""One scan of a cohort."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from numpy.typing import NDArray

from corelib.geometry.foreign import HasArray
from corelib.geometry.volume import ImageLike, Volume, volume_from
from corelib.settings.checking import check

Image = Volume | NDArray[Any]
"""An array is a picture, without a place or a scale: (y, x), (y, x, colour) or (z, y, x)."""
Source = ImageLike | HasArray | Callable[[], ImageLike | HasArray]


@dataclass(frozen=True, kw_only=True)
class CohortRow:
    """`image` and `label` are images, or paths or functions that load them, so that a cohort need not fit in memory.

    `split` is train, val or test. Subjects of one `group` stay in one split. `line` is the row's place in its table,
    for messages. `time`, `target`, `measure` and `covariates` serve `corelib.longitudinal`, where an image may be an
    array too.

        rows = [CohortRow(subject=path.stem, image=path) for path in paths]
    """

    subject: str
    image: Source
    label: Source | None = None
    split: str | None = None
    group: str | None = None
    time: float | None = None
    target: float | None = None
    measure: float | None = None
    covariates: Mapping[str, float | str] | None = field(default=None, hash=False)
    line: int | None = None

    def __post_init__(self) -> None:
        check("subject", self.subject, str | float)
        for name in ("split", "group"):
            check(name, getattr(self, name), str | float | None)
        for name in ("time", "target", "measure", "line"):
            # A training lists the rows with text in place of a number, all at once.
            if not isinstance(value := getattr(self, name), str):
                check(name, value, float | None)
        check("covariates", self.covariates, Mapping[str, float | str | None] | None)
        check("image", self.image, Source)
        check("label", self.label, Source | None)

    def __str__(self) -> str:
        return (
            f"Subject {self.subject!r}" if self.line is None else f"Line {self.line} ({self.subject or 'no subject'})"
        )


def loaded(source: Source) -> Volume:
    image: Any = source() if callable(source) else source
    return volume_from(image, "Its image")

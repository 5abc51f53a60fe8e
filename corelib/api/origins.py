"""Where a volume, structures or a field came from: what the geometry types do not hold, but DICOM and checks need."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from corelib.errors import ChronoRegError
from corelib.geometry import Grid, Volume
from corelib.geometry.grid import grid_record
from corelib.results.verdict import Verdict

ImageRecord = Mapping[str, Any]


@dataclass(frozen=True, kw_only=True, eq=False)
class Origin:
    """`image` is the scan that it is or lies on, as in result.json, and `header` that of its RTDOSE or RTSTRUCT.

    It was read from `path`, or has the `verdict` of the result that it came through. A mapped or summed dose is 0
    where it is `unknown`. A field has its two `images`, and as `registration` what result.json would say of them.
    """

    image: ImageRecord = field(default_factory=dict)
    header: Any = None
    verdict: Verdict | None = None
    registration: Mapping[str, Any] | None = None
    images: Mapping[str, Volume] = field(default_factory=dict)
    unknown: NDArray[np.bool_] | None = None
    path: Path | None = None
    series: str | None = None
    stamp: object = None

    @property
    def unchanged_path(self) -> Path | None:
        """While the file still holds it, a task is given that, with all that its header says."""
        return self.path if self.path and self.stamp and self.stamp == stamp_of(self.path) else None


# The public types are immutable, so what is said of one stays true.
_ORIGINS: WeakKeyDictionary[Any, Origin] = WeakKeyDictionary()


def remember(thing: object, *, path: Path | None = None, **facts: Any) -> None:
    _ORIGINS[thing] = Origin(path=path and path.absolute(), stamp=path and stamp_of(path), **facts)


def origin_of(thing: object) -> Origin:
    return _ORIGINS.get(thing) or Origin()


def image_record(thing: object, grid: Grid) -> ImageRecord:
    return {"image": "", "grid": grid_record(grid), **origin_of(thing).image}


def stamp_of(path: Path) -> object:
    """It changes with any of its files."""
    from corelib.io.images.volumes import files_of

    with suppress(OSError, ChronoRegError):
        return [(stat.st_size, stat.st_mtime_ns) for stat in map(Path.stat, filter(Path.is_file, files_of(path)))]
    return None


def remember_part(part: object, whole: object) -> None:
    """It lies where the whole does, but is no longer what its file holds."""
    _ORIGINS[part] = replace(origin_of(whole), path=None)

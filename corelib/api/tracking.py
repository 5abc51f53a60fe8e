"""One patient's change, or a cohort's."""

from __future__ import annotations

import logging
import os
import shutil
import tempfile
import weakref
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, overload

from corelib.api.commands import check_keywords, run, with_options_of
from corelib.api.results import CohortTracking, Tracking, result_in
from corelib.api.staging import Copies, copies_in
from corelib.errors import ChronoRegError
from corelib.files import AnyPath, checked_path
from corelib.geometry.volume import ImageLike
from corelib.io.tables.delimited import column_key
from corelib.progress import Progress
from corelib.settings.checking import check, checked

_COPIES_FOLDER = "inputs"
VisitRow = Mapping[str, Any]

_log = logging.getLogger(__name__)


@overload
def track(images: AnyPath | Iterable[VisitRow], out: AnyPath | None = None, **options: Any) -> CohortTracking: ...
@overload
def track(images: Iterable[ImageLike], out: AnyPath | None = None, **options: Any) -> Tracking: ...
@with_options_of("track")
@checked
def track(
    images: AnyPath | Iterable[ImageLike | VisitRow],
    out: AnyPath | None = None,
    *,
    times: Iterable[Any] | str | None = None,
    progress: Progress | None = None,
    **options: Any,
) -> Tracking | CohortTracking:
    """Find what is new, gone, grown or shrunk since a patient's first image, and measure `structures` at each visit.

    `images` are the visits, the earliest first, and `times` their dates or numbers. For a cohort, `images` is a table,
    a BIDS folder, or a list of dictionaries with the table's columns; a script must then guard its work with
    `if __name__ == "__main__"`. What is given in memory is kept in `out`/inputs. Without `out`, the files last as long
    as the result does.

        result = corelib.track(["2023.nii.gz", "2024.nii.gz"], "change", structures="lesions.seg.nrrd")
    """
    check_keywords("track", options)
    folder = Path(tempfile.mkdtemp(prefix="chronoreg-")) if out is None else checked_path(out)
    try:
        with copies_in(folder / _COPIES_FOLDER) as copies:
            given = {"out": folder, "times": times, **_files(images, copies)}
            run("track", copies, progress, given | {key: one for key, one in options.items() if one is not None})
        result = result_in(folder)
    except BaseException:
        if out is None:
            shutil.rmtree(folder, ignore_errors=True)
        raise
    assert isinstance(result, Tracking | CohortTracking)
    if out is None:
        weakref.finalize(result, shutil.rmtree, folder, ignore_errors=True)
    if isinstance(result, CohortTracking) and result.failed:
        _log.warning("These subjects failed, and .failed says why: %s.", ", ".join(result.failed))
    return result


def _files(images: Any, copies: Copies) -> dict[str, Any]:
    if isinstance(images, str | os.PathLike):
        return {"images": [checked_path(images)]}
    listed = list(images)
    if listed and all(isinstance(row, Mapping) for row in listed):
        rows = [_row(row, f"images[{number}]", copies) for number, row in enumerate(listed)]
        return {"images": [copies.table(rows, "images")]}
    if len(listed) < 2:
        raise ChronoRegError("images must hold at least two visits.", "Give a cohort's table or folder as one path.")
    scans = []
    for number, image in enumerate(listed):
        check(f"images[{number}]", image, ImageLike)
        scans.append(copies.scan(image, f"images[{number}]"))
    paths, series = zip(*scans, strict=True)
    return {"images": paths, "series": [one or "" for one in series] if any(series) else None}


def _row(given: VisitRow, name: str, copies: Copies) -> dict[str, Any]:
    row = dict(given)
    for column, cell in given.items():
        # pandas has NaN for an empty cell.
        if cell is None or (isinstance(cell, float) and cell != cell) or (isinstance(cell, str) and not cell):
            row[column] = None
        elif (key := column_key(str(column))) == "image":
            row[column], series = copies.scan(cell, f"{name} image")
            row |= {"series": series} if series else {}
        elif key == "structures":
            row[column] = copies.file(cell, f"{name} structures")
    return row

"""A 4D study, its dose, and a course of treatment."""

from __future__ import annotations

import logging
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, cast

from corelib.api.commands import check_keywords, run, with_options_of
from corelib.api.images import about, library_of, taken_volume
from corelib.api.origins import origin_of
from corelib.api.results import Accumulation, Course, Study, result_in
from corelib.api.staging import Copies, copies_in
from corelib.api.wording import in_keywords
from corelib.errors import ChronoRegError
from corelib.files import AnyPath, checked_path, reading
from corelib.geometry import Volume
from corelib.geometry.foreign import NibabelImage, SimpleITKImage
from corelib.geometry.volume import ImageLike
from corelib.io.dicom.slices import find_series
from corelib.progress import Progress
from corelib.settings.checking import check, checked
from corelib.settings.radiotherapy import PHASE_NAME

_COPIES_FOLDER = "inputs"
_FRACTION_COLUMNS: dict[str, Any] = {
    "image": ImageLike,
    "dose": ImageLike | None,
    "match": AnyPath | None,
    **dict.fromkeys(("name", "series"), str | int | None),
    **dict.fromkeys(("fractions", "plan_fractions"), int | None),
    "course": str | None,
}
Fraction = Sequence[ImageLike | None] | Mapping[str, Any]

_log = logging.getLogger(__name__)


@with_options_of("phases")
@checked
def phases(
    study: AnyPath | SimpleITKImage | NibabelImage | Mapping[Any, ImageLike] | Iterable[ImageLike],
    out: AnyPath,
    *,
    progress: Progress | None = None,
    **options: Any,
) -> Study:
    """Register a 4DCT's phases, and write their motion, the ITV and the mid-position CT to the folder `out`.

    `study` is a folder, a 4D file or image, or its phases in the order of the cycle: a list, or a dictionary by their
    names. What is given in memory, `structures` too, is kept in `out`/inputs.

        study = corelib.phases("4dct", "study", structures="rtss.dcm")
    """
    check_keywords("phases", options)
    with copies_in((folder := checked_path(out)) / _COPIES_FOLDER) as copies:
        if not isinstance(study, str | os.PathLike):
            if options.get("phase"):
                raise ChronoRegError("phase names those of a folder or file.", "Give a dictionary of the phases.")
            study, options["phase"] = _phase_folder(study, copies)
        run("phases", copies, progress, {"study": study, "out": folder, **options})
    return cast(Study, result_in(folder))


@with_options_of("accumulate")
@checked
def accumulate(
    study: AnyPath,
    doses: ImageLike | Mapping[Any, ImageLike | Sequence[ImageLike | float]],
    out: AnyPath,
    *,
    progress: Progress | None = None,
    **options: Any,
) -> Accumulation:
    """Add up the doses of a 4DCT's phases on its reference, with DVHs, in the folder `out`.

    `study` is what `phases` returned, or its folder. `doses` is one dose that stands still while the patient breathes;
    a table; or a dictionary from each phase's name to its dose, or to (dose, weight).

        total = corelib.accumulate(study, "rtdose.dcm", "dose")
    """
    check_keywords("accumulate", options)
    with copies_in((folder := checked_path(out)) / _COPIES_FOLDER) as copies:
        given = _dose_table(doses, copies) if isinstance(doses, Mapping) else doses
        run("accumulate", copies, progress, {"study": study, "doses": given, "out": folder, **options})
    return cast(Accumulation, result_in(folder))


@with_options_of("course")
@checked
def course(
    planning: ImageLike,
    fractions: AnyPath | Mapping[Any, Fraction] | Iterable[Fraction],
    out: AnyPath,
    *,
    allow_left_out: bool = False,
    progress: Progress | None = None,
    **options: Any,
) -> Course:
    """Register each daily scan to the planning CT, and sum the fractions' doses and their EQD2 in the folder `out`.

    `fractions` is a table, a clinic's export folder, or a list of (image, dose); a dictionary names them. Each dose is
    one fraction's in Gy, or None for the planned dose to stand in. In place of a pair, a dictionary may hold the
    table's columns. What is given in memory is kept in `out`/inputs. The same call does only the new fractions.

    If a fraction is left out, the result is written and an error names it, unless `allow_left_out`.

        course = corelib.course("planning_ct", "fractions.csv", "course", structures="rtss.dcm")
    """
    check_keywords("course", options)
    with copies_in((folder := checked_path(out)) / _COPIES_FOLDER) as copies:
        table = fractions if isinstance(fractions, str | os.PathLike) else _fraction_table(fractions, copies)
        scan, series = copies.scan(planning, "planning")
        given = {"planning": scan, "planning_series": series, "fractions": table, "out": folder}
        run("course", copies, progress, given | options)
    result = cast(Course, result_in(folder))
    if result.left_out and not allow_left_out:
        problems = "".join(f"\n  {name}: {in_keywords(problem)}" for name, problem in result.left_out.items())
        raise ChronoRegError(
            f"The sum in {folder} lacks {len(result.left_out)} of the fractions:{problems}",
            "To go on without them, pass allow_left_out=True.",
        )
    return result


def _phase_folder(study: Any, copies: Copies) -> tuple[Path, dict[str, str]]:
    """A folder that holds them all, and what each is called in it. DICOM series stay where they are, if they can."""
    if isinstance(study, SimpleITKImage | NibabelImage):
        with about("study"):
            study = library_of(study).volumes_of(study, "study")
    given = study if isinstance(study, Mapping) else {f"{number:02d}": image for number, image in enumerate(study)}
    named = {str(name).removesuffix("%").strip(): image for name, image in given.items()}
    if odd := [name for name in named if not re.fullmatch(PHASE_NAME, name)]:
        raise ChronoRegError(f"study has a phase named {odd[0]!r}.", "A name has only letters, digits, - and _.")
    if not 1 < len(named) == len(given):
        raise ChronoRegError("study needs at least two phases, each with a name of its own.")
    if all(series := [_series_of(image) for image in named.values()]):
        folders, uids = zip(*filter(None, series), strict=True)
        # The task looks through all of the folder that it is given.
        for parent in (folders[0], *folders[0].parents[:-1][:2]):
            if all(folder.is_relative_to(parent) for folder in folders):
                return parent, dict(zip(named, uids, strict=True))
        _log.warning("The phases' DICOM folders lie far apart, so they are taken without their UIDs.")
    files = {
        name: copies.copy(taken_volume(image, f"study[{name!r}]"), f"study[{name!r}]", within="phases")
        for name, image in named.items()
    }
    return copies.folder / "phases", {name: path.name for name, path in files.items()}


def _series_of(image: object) -> tuple[Path, str] | None:
    """The folder and the UID of a DICOM series that is given by its path, or was read from there."""
    if isinstance(image, Volume) and (path := origin_of(image).unchanged_path) and path.is_dir():
        return path.resolve(), origin_of(image).image["series_uid"]
    if not (isinstance(image, str | os.PathLike) and Path(image).is_dir()):
        return None
    with reading(image) as folder:
        return folder.resolve(), find_series(folder, None)[0].text("SeriesInstanceUID")


def _dose_table(doses: Mapping[Any, Any], copies: Copies) -> Path:
    rows = []
    for phase, given in doses.items():
        name = f"doses[{phase!r}]"
        rows.append(row := {"dose": given, "phase": str(phase)})
        if isinstance(given, list | tuple) and len(given) == 2:
            check(f"The weight of {name}", given[1], float)
            row.update(dose=given[0], weight=float(given[1]))
    if len({len(row) for row in rows}) != 1:
        raise ChronoRegError("doses needs a dose for each phase's name, and a weight for all or for none.")
    # One dose for several phases stands still, which the task tells by their sharing a file.
    files = {id(row["dose"]): row for row in reversed(rows)}
    paths = {key: copies.file(row["dose"], f"doses[{row['phase']!r}]") for key, row in files.items()}
    return copies.table([row | {"dose": paths[id(row["dose"])]} for row in rows], "doses")


def _fraction_table(fractions: Mapping[Any, Fraction] | Iterable[Fraction], copies: Copies) -> Path:
    """One at a time, so that a generator's need not fit in memory together."""
    rows = []
    for key, given in fractions.items() if isinstance(fractions, Mapping) else enumerate(fractions):
        name = f"fractions[{key!r}]"
        check(name, given, Fraction)
        if not isinstance(given, Mapping) and len(given) != 2:
            raise ChronoRegError(f"{name} must be (image, dose), where the dose may be None.")
        row: dict[str, Any] = {
            "image": None,
            "dose": None,
            "name": str(key) if isinstance(fractions, Mapping) else None,
        }
        row |= given if isinstance(given, Mapping) else {"image": given[0], "dose": given[1]}
        for column, cell in row.items():
            if column not in _FRACTION_COLUMNS:
                raise ChronoRegError(f"{name} has the key {column!r}.", f"It may have {', '.join(_FRACTION_COLUMNS)}.")
            check(f"The {column} of {name}", cell, _FRACTION_COLUMNS[column])
        row["image"], series = copies.scan(row["image"], f"{name} image")
        row |= {one: copies.file(row[one], f"{name} {one}") for one in ("dose", "match") if row.get(one) is not None}
        rows.append(row | {"series": row.get("series") or series})
    if not rows:
        raise ChronoRegError("fractions is empty.", "Give (image, dose) for each.")
    return copies.table(rows, "fractions")

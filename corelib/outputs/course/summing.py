"""Adding the admitted fractions. The sums are kept, so that a later run adds only the new ones."""

import json
import zipfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypedDict

import numpy as np

from corelib.errors import ChronoRegError
from corelib.files import writing
from corelib.geometry import Volume
from corelib.geometry.arrays import Doubles
from corelib.geometry.volume import adopt_volume
from corelib.io import read_field
from corelib.io.course.doses import read_given
from corelib.io.course.listing import digest_of
from corelib.io.course.planning import Planning
from corelib.io.course.screening import placed_content_of
from corelib.io.stored_registration import read_radius, why_no_radius
from corelib.io.transforms.starts import read_start
from corelib.outputs.course.admitting import Candidate
from corelib.progress import Progress
from corelib.radiotherapy.couch import as_set_up, high_dose_centre_mm
from corelib.radiotherapy.course import CourseDose
from corelib.radiotherapy.delivery import Delivery, placed, scan_view
from corelib.radiotherapy.dose_bands import FieldErrors
from corelib.results import names
from corelib.results.passed_verdicts import attributed
from corelib.settings.course import CourseSettings
from corelib.version import __version__

_FORMAT_VERSION = 1


class Added(TypedDict):
    """Of one fraction on the planning CT. `covered` has each structure's part within its scan and within its dose."""

    largest: float
    centre_mm: list[float]
    covered: list[list[float]]


@dataclass(frozen=True)
class Summed:
    """`added` is by the fractions' names."""

    dose: CourseDose
    added: dict[str, Added]
    why_no_bands: str | None


def summed(
    candidates: Sequence[Candidate],
    planning: Planning,
    settings: CourseSettings,
    isocentre_mm: Doubles,
    folder: Path,
    progress: Progress,
) -> Summed:
    """A candidate whose dose misses the patient gets that as its problem."""
    kept, grid = [own for own in candidates if not own.problem], planning.image.volume.grid
    why_no_bands = _why_no_bands(kept) if settings.bands else "They were turned off."
    has_earlier, bands = (
        any(own.fraction.listed.is_earlier for own in kept),
        bool(planning.structures and not why_no_bands),
    )
    course = CourseDose(grid, planning.structures, planning.each, bands=bands, has_earlier=has_earlier)
    beams = [_beams(own, planning, settings.setup, isocentre_mm) for own in kept]
    common = digest_of([_FORMAT_VERSION, __version__, bands, planning.each and placed_content_of(planning.each)])
    keys = [_key(own, matrix, common) for own, matrix in zip(kept, beams, strict=True)]
    outcomes = _restored(course, folder / names.SUMS_FILE, keys)
    if (known := len(outcomes)) < len(keys):
        for number in range(known, len(keys)):
            progress((number - known) / (len(keys) - known), f"Adding {kept[number].title.lower()}")
            outcomes.append(_add(course, _delivery(kept[number], planning, beams[number], number if bands else None)))
        with writing(folder / names.SUMS_FILE) as target:
            np.savez(target, *course.arrays, listed=json.dumps({"keys": keys, "added": outcomes}))
    for own, outcome in zip(kept, outcomes, strict=True):
        own.problem = "" if outcome else "Its dose lies outside the patient. Check that it is in its scan's frame."
    if not (added := {own.fraction.name: outcome for own, outcome in zip(kept, outcomes, strict=True) if outcome}):
        problems = "\n".join(f"{own.title}: {own.problem}" for own in candidates)
        raise ChronoRegError(f"No fraction can be summed.\n{problems}")
    return Summed(course, added, why_no_bands)


def _why_no_bands(kept: Sequence[Candidate]) -> str | None:
    """A band from only some of the fields would be too narrow."""
    reasons = {own.title: why_no_radius(own.result.folder, own.result.record) for own in kept}
    lacking = attributed({title: [reason] for title, reason in reasons.items() if reason})
    return " ".join(["An uncertainty radius is missing.", *lacking]) if lacking else None


def _key(own: Candidate, beams: Doubles | None, common: str) -> str:
    fraction, placement = own.fraction, None if beams is None else beams.tolist()
    return digest_of(
        [common, own.key, fraction.content, fraction.count, fraction.divisor, fraction.listed.is_earlier, placement]
    )


def _beams(own: Candidate, planning: Planning, setup: str, isocentre_mm: Doubles) -> Doubles | None:
    """From the plan's frame to the scan's, for a planned dose that stands in."""
    if own.fraction.listed.doses:
        return None
    if not (match := own.fraction.listed.match):
        return as_set_up(np.array(own.result.stamp["couch_matrix"]), isocentre_mm, setup)
    matrix = read_start(match, planning.image.record, own.result.record.inputs["moving"])
    if not isinstance(matrix, np.ndarray):
        raise ChronoRegError(f"{match}: It deforms, as no couch can.", "Give the rigid match, or none.")
    return matrix


def _delivery(own: Candidate, planning: Planning, beams: Doubles | None, draw: int | None) -> Delivery:
    fraction, registered = own.fraction, own.result
    dose: Volume
    if beams is not None and planning.each:
        dose = placed(planning.each, beams)
    else:
        dose = read_given(fraction.listed.doses, fraction.plans).of_one(fraction.divisor)
    errors = None if draw is None else FieldErrors(read_radius(registered.folder, registered.record), draw)
    view, field = scan_view(fraction.listed.scan.loaded().volume), read_field(registered.folder / names.FIELD_FILE)
    return Delivery(field, view, dose, fraction.count, fraction.listed.is_earlier, errors, beams is not None)


def _add(course: CourseDose, delivery: Delivery) -> Added | None:
    mapped = delivery.field.warp(delivery.known_dose, outside=np.nan, labels=False).array
    # An earlier course may have treated another part of the body.
    if not ((largest := float(np.nan_to_num(mapped).max())) > 0.05 * delivery.dose.array.max() or delivery.is_earlier):
        return None
    centre = high_dose_centre_mm(adopt_volume(mapped, course.grid)).tolist()
    return Added(largest=largest, centre_mm=centre, covered=list(map(list, course.add(delivery, mapped))))


def _restored(course: CourseDose, path: Path, keys: list[str]) -> list[Added | None]:
    """The file only saves time. It is used if it holds the first of these fractions, and no others."""
    with suppress(OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile), np.load(path) as stored:
        listed = json.loads(str(stored["listed"]))
        if listed["keys"] == keys[: len(listed["keys"])] and len(stored.files) == len(course.arrays) + 1:
            for number, array in enumerate(course.arrays):
                array[...] = stored[f"arr_{number}"]
            return list(listed["added"])
    for array in course.arrays:
        array[...] = 0
    return []

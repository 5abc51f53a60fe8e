"""Finding what is wrong with a course's list before any scan is registered."""

import hashlib
import statistics
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path

import numpy as np
from pydicom import Dataset

from corelib.errors import ChronoRegError
from corelib.files import reading
from corelib.geometry import Volume
from corelib.io.course.doses import fractions_in, is_beam, read_given
from corelib.io.course.exports import read_export
from corelib.io.course.listing import ListedFraction, Listing, Scan, digest_of
from corelib.io.course.planning import Planning
from corelib.io.course.tables import read_fractions
from corelib.io.dicom.objects import ImageRecord
from corelib.io.dicom.slices import listing, scanned, series_in
from corelib.settings.course import CourseInputs, CourseSettings

_EARLIER = "earlier"
# Between the largest doses of two fractions of one course.
_MOST_RATIO = 2.5
_MOST_FRACTIONS = 100
_LEAST_USUAL_GY = 1.2


@dataclass(frozen=True)
class Fraction:
    """Its files hold `divisor` fractions, and `largest` is of one. A planned dose that stands in has no `content`."""

    listed: ListedFraction
    count: int
    divisor: int = 1
    largest: float | None = None
    content: str | None = None
    header: Dataset | None = None
    plans: dict[str, Path] = field(default_factory=dict)
    doubts: list[str] = field(default_factory=list)

    @property
    def name(self) -> str:
        return self.listed.name


def read_course(inputs: CourseInputs, settings: CourseSettings, planning: ImageRecord) -> Listing:
    if not inputs.fractions.is_dir():
        found = Listing(_beams_joined(read_fractions(inputs.fractions)))
    elif "series_uid" in planning:
        found = read_export(inputs.fractions, planning)
    else:
        raise ChronoRegError(
            f"{inputs.fractions}: An export is sorted by the planning CT's UIDs, and that is no DICOM series.",
            "Give the series, or list the fractions in a table with the columns image and dose.",
        )
    if inputs.earlier_image or inputs.earlier_dose or settings.earlier_fractions:
        if not (inputs.earlier_image and inputs.earlier_dose):
            raise ChronoRegError(
                "An earlier course needs its CT and its dose.", "Give --earlier-image and --earlier-dose."
            )
        earlier = ListedFraction(
            name=_EARLIER,
            scan=Scan(inputs.earlier_image),
            doses=(inputs.earlier_dose,),
            fractions=settings.earlier_fractions,
            is_earlier=True,
        )
        # An export may hold it too.
        others = [
            one
            for one in found.fractions
            if inputs.earlier_dose.resolve() not in map(Path.resolve, one.doses) or not one.problem
        ]
        found = replace(found, fractions=[earlier, *others])
    return replace(found, fractions=_distinctly_named(list(_with_series(found.fractions))))


def screened(found: Listing, planning: Planning) -> list[Fraction]:
    planned_gy = float(planning.each.array.max()) if planning.each else None
    fractions = [_with_dose(listed, found, planned_gy, planning.fractions) for listed in found.fractions]
    current = [one for one in fractions if not (one.listed.is_earlier or one.listed.problem)]
    sizes = [one.largest for one in current if one.largest]
    usual_gy, whose = (planned_gy, "a planned one") if planned_gy else (statistics.median(sizes or [1]), "a usual one")
    for one in current:
        if one.largest and not 1 / _MOST_RATIO < one.largest / usual_gy < _MOST_RATIO:
            one.doubts.append(f"Its dose reaches {one.largest:.3g} Gy, and that of {whose} {usual_gy:.3g} Gy.")
    count = sum(one.count for one in current)
    if count > _MOST_FRACTIONS or (
        planning.fractions and sum(one.count >= planning.fractions > 1 for one in current) > 1
    ):
        raise ChronoRegError(
            f"The table's rows add up to {count} fractions.",
            "The column fractions counts those delivered. To divide a whole plan's dose, use plan_fractions.",
        )
    return fractions


def content_of(volume: Volume) -> str:
    """The same in any format."""
    return hashlib.sha256(np.ascontiguousarray(volume.array, np.float32).data).hexdigest()


def placed_content_of(volume: Volume) -> str:
    return digest_of([content_of(volume), np.round(volume.grid.index_to_world, 3).tolist()])


def _with_dose(
    listed: ListedFraction, found: Listing, planned_gy: float | None, planned_fractions: int | None
) -> Fraction:
    count = listed.fractions or 1
    if listed.problem:
        return Fraction(listed, count)
    if not listed.doses:
        if planned_gy and not listed.is_earlier:
            return Fraction(listed, count)
        if listed.is_exported and any(one.doses for one in found.fractions):
            return Fraction(replace(listed, problem="It has no dose, and there is no planned dose to stand in."), count)
        raise ChronoRegError(
            f"Fraction {listed.name} has no dose.",
            "Give its own, or for this course let --planned-dose with --planned-fractions stand in.",
        )
    dose = read_given(listed.doses, found.plans)
    if listed.is_earlier:
        if not (stated := listed.fractions or dose.plan.fractions):
            raise ChronoRegError(
                f"{dose.path}: An earlier course's dose needs its number of fractions.",
                "Give --earlier-fractions, or the table's column fractions.",
            )
        count = stated
    divisor = listed.plan_fractions or (count if listed.is_earlier or count > 1 else None)
    if count > 1 and not (listed.plan_fractions or listed.is_earlier) and dose.largest / count < _LEAST_USUAL_GY:
        raise ChronoRegError(
            f"{dose.path}: It reaches only {dose.largest:.3g} Gy, which is little for the total of {count} fractions.",
            "Give the number that it holds in the table's column plan_fractions: 1 if it is each one's.",
        )
    divisor = divisor or fractions_in(dose, planned_gy, planned_fractions)
    largest = float(dose.of_one(divisor).array.max())
    return Fraction(listed, count, divisor, largest, placed_content_of(dose.volume), dose.header, found.plans)


def _with_series(fractions: Sequence[ListedFraction]) -> Iterator[ListedFraction]:
    """Rows may all name one folder, with their series."""
    latest = lru_cache(1)(scanned)
    for fraction in fractions:
        scan = fraction.scan
        if scan.path.is_dir() and not scan.files:
            with reading(scan.path):
                folder = latest(scan.path)
                if len(folder.series) > 1 and not scan.series:
                    remedy = "Give the folder of one, or its number or UID in the table's column series:"
                    raise ChronoRegError(
                        f"The folder holds {len(folder.series)} series.", f"{remedy}\n{listing(folder.series)}"
                    )
            # What else is wrong with it is said when it is loaded.
            with suppress(ChronoRegError):
                scan = scan.found_as(series_in(folder, scan.series))
        yield replace(fraction, scan=scan)


def _beams_joined(rows: Sequence[ListedFraction]) -> list[ListedFraction]:
    """Rows with the beams of one scan are one fraction, whose EQD2 is not that of its parts."""
    joined, places = list[ListedFraction](), dict[Scan, int]()
    for row in rows:
        is_part = bool(row.doses) and is_beam(row.doses[0])
        if is_part and (place := places.get(row.scan)) is not None and row.doses[0] not in joined[place].doses:
            joined[place] = replace(joined[place], doses=joined[place].doses + row.doses)
            continue
        places |= {row.scan: len(joined)} if is_part else {}
        joined.append(row)
    return joined


def _distinctly_named(fractions: Sequence[ListedFraction]) -> list[ListedFraction]:
    """Some file systems ignore letter case."""
    named, seen = [], Counter[str]()
    for fraction in fractions:
        while seen[key := fraction.name.casefold()]:
            seen[key] += 1
            fraction = replace(fraction, name=f"{fraction.name}_{seen[key]}")
        seen[key] += 1
        named.append(fraction)
    return named

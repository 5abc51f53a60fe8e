"""A summed course's doses on the planning CT, and each structure's row and DVHs."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from operator import attrgetter

import numpy as np

from corelib.errors import ChronoRegError
from corelib.geometry import Volume
from corelib.geometry.structures import Structure
from corelib.geometry.volume import adopt_volume
from corelib.outputs.course.admitting import Candidate
from corelib.outputs.course.summing import Summed
from corelib.radiotherapy.course import CourseDose
from corelib.radiotherapy.course_scores import Histograms, StructureScores, alpha_beta_map
from corelib.radiotherapy.coverage import WHOLE, coverage_note
from corelib.radiotherapy.fractions import TotalDose
from corelib.results import names
from corelib.results.records import Block
from corelib.settings.course import CourseSettings

_LEVELS = 501
_MOST_HIGH_DOSE_MISSED = 0.01

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class CourseScores:
    """`doses` and `histograms` are by their files' names."""

    doses: dict[str, Volume]
    histograms: dict[str, Histograms]
    structures: list[Block]
    doubts: list[str]


def own_alpha_betas(structures: Sequence[Structure], settings: CourseSettings) -> dict[int, float]:
    """By the structures' numbers."""
    ratios: dict[int, float] = {}
    for name, ratio in settings.alpha_betas.items():
        if not (named := [own for own in structures if own.name.strip().casefold() == name.casefold()]):
            known = ", ".join(own.name for own in structures)
            raise ChronoRegError(
                f"There is no structure {name!r} for an alpha/beta.",
                f"Choose among {known}." if known else "Give --structures.",
            )
        ratios |= {own.number: ratio for own in named}
    return ratios


def scored_course(
    total: Summed, candidates: Sequence[Candidate], settings: CourseSettings, ratios: Mapping[int, float]
) -> CourseScores:
    course, added = total.dose, total.added
    doses, doubts = _on_grid(course, settings, ratios)
    largest = max(float(doses[name].array.max()) for name in doses if name in (names.DOSE_FILE, names.PLANNED_FILE))
    scores = [StructureScores(course, own, settings.figures) for own in course.structures]
    by_structure = [ratios.get(own.structure.number, settings.alpha_beta) for own in course.structures]
    largest = max([largest, *(own.largest(attrgetter("physical")) for own in scores)])
    converting = [partial(TotalDose.eqd2, alpha_beta=ratio) for ratio in by_structure]
    converted = max((own.largest(convert) for own, convert in zip(scores, converting, strict=True)), default=1.0)
    plain, eqd2 = (Histograms(np.linspace(0, 1.02 * (top or 1), _LEVELS), []) for top in (largest, converted))
    earlier, rows = [own.fraction.name for own in candidates if own.fraction.listed.is_earlier], []
    for place, (own, score, convert) in enumerate(zip(course.structures, scores, converting, strict=True)):
        structure, covered = own.structure, {name: one["covered"][place] for name, one in added.items()}
        if note := coverage_note(covered, earlier, score.known, has_plan=course.planned is not None):
            _log.warning("%r: %s", structure.name, note)
        physical, equivalent = score.scored(attrgetter("physical"), plain.levels), score.scored(convert, eqd2.levels)
        plain.curves.append((structure, physical.curves))
        eqd2.curves.append((structure, equivalent.curves))
        volumes = [
            one.registered.stamp["volumes_ml"][str(structure.number)]
            if one.registered and covered.get(one.fraction.name, [0])[0] >= WHOLE
            else None
            for one in candidates
        ]
        rows.append(
            {
                "name": structure.name,
                "volume_ml": structure.millilitres,
                "known_percent": 100 * score.known,
                "note": note,
                **physical.figures,
                "alpha_beta": by_structure[place],
                **{f"eqd2_{name}": value for name, value in equivalent.figures.items()},
                "volumes_ml": volumes,
            }
        )
    return CourseScores(doses, {names.DVH_FILE: plain, names.EQD2_DVH_FILE: eqd2}, rows, doubts)


def _on_grid(
    course: CourseDose, settings: CourseSettings, ratios: Mapping[int, float]
) -> tuple[dict[str, Volume], list[str]]:
    """No file can hold a dose that is not known, so there it is 0, as beyond any dose's grid."""
    totals, grid, current = course.on_grid(), course.grid, course.sums.parts[0].covering
    high = totals.delivered.physical >= np.nan_to_num(totals.delivered.physical).max() / 2
    missed = float((current[high] < course.counts[0]).mean()) if high.any() else 0.0
    doubt = f"In {missed:.0%} of the high dose, some fraction's own dose is not known, and another stands in."
    for dose in filter(None, totals):
        np.nan_to_num(dose.physical, copy=False)
        np.nan_to_num(dose.squares, copy=False)
    total = totals.with_earlier(totals.delivered)
    own = [(one.structure, ratios[one.structure.number]) for one in course.structures if one.structure.number in ratios]
    arrays: dict[str, np.ndarray] = {
        names.DOSE_FILE: total.physical,
        names.EQD2_FILE: total.eqd2(alpha_beta_map(grid, settings.alpha_beta, own)),
        names.COVERAGE_FILE: sum((part.covering for part in course.sums.parts[1:]), current).astype(np.uint16),
        **({names.PLANNED_FILE: totals.with_earlier(totals.planned).physical} if totals.planned else {}),
    }
    return {name: adopt_volume(array, grid) for name, array in arrays.items()}, [doubt] * (
        missed > _MOST_HIGH_DOSE_MISSED
    )

"""Which fractions may be summed. Each is registered here, unless it is known beforehand that it may not."""

import logging
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from corelib.errors import ChronoRegError, is_gpu_fault
from corelib.geometry import Grid
from corelib.io.course.planning import ROLE, Planning
from corelib.io.course.screening import Fraction, content_of
from corelib.io.dicom import objects
from corelib.io.dicom.objects import ImageRecord
from corelib.io.doses import require_dose_on
from corelib.io.structures import ANY_SERIES
from corelib.outputs.course.fraction_folders import FractionFolders, Registered
from corelib.progress import Progress, portion
from corelib.registration.qa.judging import ANOTHER_PERSON
from corelib.results.verdict import FAILED
from corelib.results.warning_log import collecting_warnings
from corelib.settings.course import CourseSettings
from corelib.settings.flow import CROSS_CONTRAST

_MOST_DEFORMATION_MM = 7.5
# Of what a match lacks: over that of the other fractions, and beyond it.
_MOST_MISMATCH, _LEAST_DIFFERENCE = 1.5, 0.03

_log = logging.getLogger(__name__)


@dataclass
class Candidate:
    """With a `problem` it is left out. `doubts` lower the course's verdict, and `warnings` do not."""

    fraction: Fraction
    key: str
    registered: Registered | None = None
    problem: str = ""
    doubts: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    @property
    def result(self) -> Registered:
        """Of one that is not left out."""
        assert self.registered
        return self.registered

    @property
    def title(self) -> str:
        name = self.fraction.name
        return f"Course {name}" if self.fraction.listed.is_earlier else f"Fraction {name}"


class LeftOutError(ChronoRegError):
    """A reason of one fraction's own, which spoils no other."""


def admitted(
    fractions: Sequence[Fraction],
    folders: FractionFolders,
    planning: Planning,
    settings: CourseSettings,
    progress: Progress,
) -> list[Candidate]:
    known = [fraction.name for fraction in fractions]
    if unknown := [name for name in settings.accept if not any(_is_named(own, name) for own in known)]:
        raise ChronoRegError(f"There is no fraction {unknown[0]!r} to accept.", f"Choose among {', '.join(known)}.")
    keys, candidates = folders.arrange([fraction.listed for fraction in fractions]), list[Candidate]()
    for number, (fraction, key) in enumerate(zip(fractions, keys, strict=True)):
        own = Candidate(fraction, key, problem=fraction.listed.problem, doubts=list(fraction.doubts))
        share = portion(progress, number / len(keys), (number + 1) / len(keys))
        share(0, own.title)
        with collecting_warnings() as warnings:
            try:
                if not own.problem:
                    _Admission(own, candidates, planning, settings).decide(folders, share)
            except LeftOutError as error:
                own.problem = str(error)
        own.warnings = list(dict.fromkeys([*warnings, *(own.registered.record.warnings if own.registered else ())]))
        candidates.append(own)
    _doubt_outliers([own for own in candidates if not (own.problem or own.fraction.listed.is_earlier)])
    return candidates


def _doubt_outliers(candidates: Sequence[Candidate]) -> None:
    """One registration cannot tell a person of the same build from a noisy scan, but a course shows what is usual."""
    records = [(own, own.result.record) for own in candidates]
    for own, record in records:
        others = [one.match["after"] for _, one in records if one is not record and one.data_term == record.data_term]
        match, usual = record.match["after"], statistics.median(others or [0])
        if others and 1 - match > max(_MOST_MISMATCH * (1 - usual), 1 - usual + _LEAST_DIFFERENCE):
            own.doubts.append(
                f"It matches {ROLE} far less than the others do ({match:.2f} against {usual:.2f}). It may be another "
                "patient's, a poorer scan, or show a great change."
            )


def _is_named(own: str, given: str) -> bool:
    return own.casefold().lstrip("0") == given.strip().casefold().lstrip("0")


@dataclass(frozen=True)
class _Admission:
    own: Candidate
    before: Sequence[Candidate]
    planning: Planning
    settings: CourseSettings

    def decide(self, folders: FractionFolders, progress: Progress) -> None:
        own, listed = self.own, self.own.fraction.listed
        if registered := folders.finished(listed):
            own.registered = registered
            self._check_belonging(registered.record.inputs["moving"], known=registered.record.different_patients)
            self._check_repeat(registered.stamp["content"], Grid(**registered.record.inputs["moving"]["grid"]))
        else:
            try:
                daily = listed.scan.loaded()
            except ChronoRegError as error:
                # Paths may hold the patient's name, and this reaches the report.
                raise LeftOutError(
                    f"Its scan cannot be read. {error.cause.removeprefix(f'{listed.scan.path}: ')}"
                ) from error
            self._check_belonging(daily.record, known=False)
            self._check_repeat(content_of(daily.volume), daily.volume.grid)
            _log.info("%s: registering.", own.title)
            try:
                own.registered = registered = folders.register(listed, own.key, daily, progress)
            except ChronoRegError as error:
                if is_gpu_fault(error) or isinstance(error.__cause__, OSError):
                    raise
                raise LeftOutError(f"It cannot be registered. {error}") from error
        self._check_registration(registered)

    def _check_belonging(self, scan: ImageRecord, *, known: bool) -> None:
        header, listed = self.own.fraction.header, self.own.fraction.listed
        others = [scan] if header is None else [scan, header]
        if known or objects.are_different_patients(self.planning.image.record, *others):
            if not self.settings.other_patient:
                raise LeftOutError(
                    f"Its scan or dose has another patient ID than {ROLE}.", "If that is meant, pass --other-patient."
                )
            self.own.doubts.append(f"Its scan or dose has another patient ID than {ROLE}.")
        if listed.doses:
            try:
                remedy = None if self.settings.any_series or listed.is_exported else ANY_SERIES
                require_dose_on(header, listed.doses[0].parent, scan, "its scan", remedy, any_phase=remedy is None)
            except ChronoRegError as error:
                raise LeftOutError(error.cause.replace("It was", "Its dose was"), error.remedy) from error

    def _check_repeat(self, content: str, grid: Grid) -> None:
        fraction = self.own.fraction
        others = [other for other in self.before if not other.problem]
        alike = [other for other in others if other.result.stamp["content"] == content]
        for other in alike:
            place = Grid(**other.result.record.inputs["moving"]["grid"]).index_to_world
            if other.fraction.content == fraction.content and np.allclose(place, grid.index_to_world, atol=0.01):
                self._doubt(f"It is listed twice: it has the scan and the dose of {other.fraction.name}.")
                return
        if twins := [
            other.fraction.name for other in alike if other.fraction.listed.is_earlier == fraction.listed.is_earlier
        ]:
            self.own.doubts.append(f"It has the scan of {twins[0]}, moved or with another dose, and is summed too.")
        elif twins := [
            other.fraction.name for other in others if fraction.content and other.fraction.content == fraction.content
        ]:
            _log.warning("A fraction has the same dose as %s, on another scan.", twins[0])

    def _check_registration(self, registered: Registered) -> None:
        record, verdict = registered.record, registered.record.verdict
        if verdict and verdict["grade"] == FAILED:
            self._doubt(f"Its registration failed. {verdict['reasons'][0]}")
        elif verdict and ANOTHER_PERSON in verdict["notes"]:
            words = f"It may be another patient's: it lacks some of the fine detail of {ROLE}."
            # A real CBCT often lacks it too, so there the patient IDs are believed.
            if record.data_term != CROSS_CONTRAST:
                self._doubt(words)
            elif not all(map(objects.patient_of, (self.planning.image.record, record.inputs["moving"]))):
                self.own.doubts.append(words)
        if (apart := registered.stamp["deformation_mm"] or 0) > _MOST_DEFORMATION_MM:
            self.own.doubts.append(f"Half of the tissue lies over {apart:.0f} mm from where the couch shift puts it.")

    def _doubt(self, problem: str) -> None:
        """It is left out unless the user has accepted it."""
        name = self.own.fraction.name
        if not any(_is_named(name, given) for given in self.settings.accept):
            raise LeftOutError(problem, f"To sum it anyway, pass --accept {name}.")
        self.own.doubts.append(f"{problem} It was accepted, and is summed.")

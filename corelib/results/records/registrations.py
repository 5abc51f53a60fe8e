"""The records of one pair, tuned or not, and of a batch of them."""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import ClassVar

from corelib.results import names
from corelib.results.measures import Guiding, JacobianSummary, Match, Quality, Rigid, Tre
from corelib.results.records.base import ENDING, Block, Record
from corelib.results.uncertainty import UncertaintySummary
from corelib.results.verdict import GRADES
from corelib.settings.flow import CROSS_CONTRAST
from corelib.settings.tuning import LUNGS

_MAPS = names.WARPED_FILE, names.JACOBIAN_FILE, names.UNCERTAINTY_FILE
_MADE_OF_A_FIELD = *_MAPS, names.PARAMS_FILE, names.ERRORS_FILE, *ENDING
_RIGID_COLUMNS = [
    name.format(axis) for name in ("shift_{}_mm", "rotation_{}_degrees", "isocentre_{}_mm") for axis in "xyz"
]


@dataclass(frozen=True, kw_only=True)
class RegistrationRecord(Record):
    task = "register"
    FILES: ClassVar[tuple[str, ...]] = (names.FIELD_FILE, *_MADE_OF_A_FIELD)

    different_patients: bool
    init: str
    initial_matrix: list[list[float]]
    outside_value: float
    jacobian: JacobianSummary
    match: Match
    quality: Quality
    transform: str
    data_term: str | None
    deformation_supported: bool
    uncertainty: UncertaintySummary | None = None
    rigid: Rigid | None = None
    guides: Guiding | None = None
    jacobian_in_mask: JacobianSummary | None = None
    tre_mm: Tre | None = None
    landmarks: dict[str, int] | None = None

    @property
    def is_linear(self) -> bool:
        """Then `initial_matrix` is the whole transform."""
        return self.transform in ("rigid", "affine")

    def _lines(self) -> Iterator[str]:
        yield from self._opening()
        if (radius := self.uncertainty) and "median_mm" in radius:
            yield (
                f"Uncertainty (95 % radius): {radius['median_mm']:.1f} mm median; "
                f"over {radius['p95_mm']:.1f} mm in a twentieth of the tissue."
            )
        elif radius:
            yield f"Uncertainty: none. {radius['basis']}"
        if self.data_term == CROSS_CONTRAST and not self.is_linear:
            yield "The images were matched across contrasts."
        if rigid := self.rigid:
            where, shifts, turns = (
                ", ".join(f"{value:z.2f}" for value in values)
                for values in (rigid["isocentre_mm"], rigid["shifts_mm"], rigid["rotations_degrees"])
            )
            yield f"From fixed to moving, in LPS about ({where}): shifts {shifts} mm; rotations {turns} degrees."
        sliding = self.jacobian.get("sliding_folded_voxels")
        apart = f", apart from {sliding:,} at a sliding surface" if sliding else ""
        yield f"Folded voxels: {self.jacobian['folded_voxels']:,}{apart}."
        if self.quality:
            row = self.row()
            yield (
                f"Quality checks: {row['passed_checks']} passed, {row['unmeasured_checks']} not measured; "
                f"failed: {row['failed_checks'] or 'none'}."
            )

    def row(self) -> Block:
        """In a table of many registrations."""
        checks, rigid = self.quality["checks"], self.rigid
        statuses = [check["status"] for check in checks.values()]
        return {
            "verdict": self.verdict and self.verdict["grade"],
            "verdict_reasons": self.verdict and " ".join(self.verdict["reasons"]),
            "uncertainty_mm": self.uncertainty.get("median_mm") if self.uncertainty else None,
            "match_before": self.match["after_init"],
            "match": self.match["after"],
            "landmarks_before_mm": checks["landmarks_mm"]["before"],
            "dice_before": checks["dice"]["before"],
            **{name: check["after"] for name, check in checks.items()},
            "sliding_folded_voxels": self.jacobian.get("sliding_folded_voxels"),
            "worst_structure": checks["dice"]["structure"],
            "passed_checks": statuses.count("passed"),
            "unmeasured_checks": statuses.count("not measured"),
            "failed_checks": ", ".join(name for name, check in checks.items() if check["status"] == "failed"),
            **(
                dict(
                    zip(
                        _RIGID_COLUMNS,
                        (*rigid["shifts_mm"], *rigid["rotations_degrees"], *rigid["isocentre_mm"]),
                        strict=True,
                    )
                )
                if rigid
                else {}
            ),
        }

    def _opening(self) -> Iterator[str]:
        if "register" in self.seconds:
            yield f"Registered in {self.seconds['register']:.2f} s on {self.device}; start: {self.init}."
        if (error := self.tre_mm) and self.landmarks:
            yield (
                f"Landmark error (TRE): {error['mean']:.2f} mm mean, {error['max']:.2f} mm largest, "
                f"{error['before']:.2f} mm before ({self.landmarks['used']} pairs)."
            )


class ImportRecord(RegistrationRecord):
    task = "import"


class CompositionRecord(RegistrationRecord):
    task = "compose"


@dataclass(frozen=True, kw_only=True)
class TuningRecord(RegistrationRecord):
    task = "tune"
    FILES = (names.FIELD_FILE, names.TRIALS_FILE, *_MADE_OF_A_FIELD)
    AFTER_INTERRUPT = "The finished trials are kept. Run the same command to resume."

    lung: str | None
    tuning: Block

    def _opening(self) -> Iterator[str]:
        return _tuning_lines(self, {self.lung or "": self.tuning})


@dataclass(frozen=True, kw_only=True)
class LungsRecord(Record):
    task = "tune-lungs"
    _OF_ONE = (names.FIELD_FILE, names.LUNG_FILE, *TuningRecord.FILES[1:])
    FILES = (*map("/".join, itertools.product(LUNGS, _OF_ONE)), *ENDING)

    different_patients: bool
    lungs: dict[str, Block]

    def _lines(self) -> Iterator[str]:
        return _tuning_lines(self, self.lungs)


@dataclass(frozen=True, kw_only=True)
class BatchRecord(Record):
    task = "batch"
    FILES = (names.SUMMARY_FILE, *ENDING)
    PROGRESS_FILE = names.BATCH_FILE
    GOES_ON = True
    AFTER_INTERRUPT = "The finished pairs are kept. Run the same command to resume."

    failed: int
    pairs: list[Block]

    def _lines(self) -> Iterator[str]:
        doubtful, count = sum(bool(row.get("failed_checks")) for row in self.pairs), len(self.pairs)
        grades = [row.get("verdict") for row in self.pairs]
        if any(grades):
            yield f"Verdicts: {', '.join(f'{grades.count(grade)} {grade}' for grade in GRADES)}."
        yield f"{count - self.failed} of {count} pairs are finished, of which {doubtful} failed a quality check."
        yield from (f"Line {row['line']} ({row['name']}) failed: {row['error']}" for row in self.pairs if row["error"])


def _tuning_lines(record: Record, by_lung: Mapping[str, Block]) -> Iterator[str]:
    yield f"Tuned in {record.seconds['tune']:.0f} s on {record.device}."
    for lung, tuning in by_lung.items():
        best, start = tuning["best"], lung and f"{lung.title()} lung: "
        values = ", ".join(f"{name} {value:.4g}" for name, value in best["params"].items())
        yield f"{start}Trial {best['trial']} of {tuning['trials']} was chosen: {values}."
        if tuning["held_out_mm"]:
            yield (
                f"{start}Error at unseen landmarks: {_mm(tuning['held_out_mm'])}; "
                f"untuned {tuning['untuned_mm']['mean']:.2f} mm; gain {_mm(tuning['gain_mm'])}."
            )
        else:
            yield (
                f"{start}Error at the {tuning['points']} {tuning['objective']} that it was tuned on: "
                f"{best['error_mm']:.2f} mm, which is optimistic; untuned {tuning['untuned']['error_mm']:.2f} mm."
            )


def _mm(summary: Block) -> str:
    interval = " (95 %: {:.2f} to {:.2f})".format(*summary["interval"]) if summary["interval"] else ""
    return f"{summary['mean']:.2f} mm{interval}"

"""The content of result.json: one type for each kind of result, with its files and its summary."""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, ClassVar

from corelib.json_files import read_record
from corelib.results import names
from corelib.results.measures import Guiding, JacobianSummary, Match, Quality, Rigid, Tre
from corelib.results.passed_verdicts import verdict_lines
from corelib.results.uncertainty import UncertaintySummary
from corelib.results.verdict import GRADES, Verdict
from corelib.settings.flow import CROSS_CONTRAST
from corelib.settings.tuning import LUNGS

FORMAT_VERSION = 1
Block = dict[str, Any]

_ENDING = names.REPORT_FILE, names.RESULT_FILE
_MAPS = names.WARPED_FILE, names.JACOBIAN_FILE, names.UNCERTAINTY_FILE
_MADE_OF_A_FIELD = *_MAPS, names.PARAMS_FILE, names.ERRORS_FILE, *_ENDING
_RIGID_COLUMNS = [
    name.format(axis) for name in ("shift_{}_mm", "rotation_{}_degrees", "isocentre_{}_mm") for axis in "xyz"
]
_KINDS: dict[str, type["Record"]] = {}


@dataclass(frozen=True, kw_only=True)
class Record:
    """A field whose default is None is stored only where it has a value. One that an old file lacks is None."""

    task: ClassVar[str] = ""
    FILES: ClassVar[tuple[str, ...]] = ()
    """In the order in which they appear. # stands for any number."""
    PROGRESS_FILE: ClassVar[str | None] = None
    """It marks an unfinished folder as one to resume."""
    AFTER_INTERRUPT: ClassVar[str] = "The result is not finished."

    verdict: Verdict | None = None
    """Of a field, and of all that is made from fields."""
    inputs: Block
    settings: Block
    device: str
    warnings: list[str]
    seconds: dict[str, float] = field(default_factory=dict)

    def __init_subclass__(cls) -> None:
        _KINDS[cls.task] = cls

    def content(self) -> Block:
        optional = {field.name for field in fields(self) if field.default is None}
        return {"task": self.task} | {
            name: value for name, value in vars(self).items() if value is not None or name not in optional
        }

    def summary(self) -> Iterator[str]:
        """A few lines for a terminal or a panel."""
        yield from verdict_lines(self.verdict)
        yield from self._lines()

    def _lines(self) -> Iterator[str]:
        yield from ()


def record_of(content: Mapping[str, Any]) -> Record:
    kind = _KINDS.get(str(content.get("task")), Record)
    values: Block = {field.name: content.get(field.name) for field in fields(kind)}
    return kind(**values)


def read_result(folder: Path) -> Record:
    return record_of(read_record(folder / names.RESULT_FILE, FORMAT_VERSION))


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
    FILES = (*map("/".join, itertools.product(LUNGS, _OF_ONE)), *_ENDING)

    different_patients: bool
    lungs: dict[str, Block]

    def _lines(self) -> Iterator[str]:
        return _tuning_lines(self, self.lungs)


@dataclass(frozen=True, kw_only=True)
class PhasesRecord(Record):
    task = "phases"
    _STRUCTURES = names.STRUCTURES_FILE, names.STRUCTURES_DICOM_FILE, names.ITV_FILE, names.ITV_DICOM_FILE
    FILES = (names.PHASES_FILE, names.VENTILATION_FILE, names.MOTION_FILE, *_STRUCTURES, *_ENDING)

    reference: str
    exhale: str | None
    inhale: str | None
    grid: Block
    phases: list[Block]
    structures: list[Block]

    @property
    def names(self) -> list[str]:
        return [str(phase["name"]) for phase in self.phases]

    def _lines(self) -> Iterator[str]:
        yield f"Phases {', '.join(self.names)}, registered to {self.reference}."
        litres = {phase["name"]: phase["lung_litres"] for phase in self.phases}
        for end, name in (("Exhale", self.exhale), ("Inhale", self.inhale)) if self.exhale else ():
            yield f"{end}: phase {name}, with {litres[name]:.2f} litres of lung."
        for row in self.structures:
            grown = f", and {row['margin_envelope_ml']:.1f} ml with its margin" if "margin_envelope_ml" in row else ""
            yield f"{row['name']} moves by {row['amplitude_mm']:.1f} mm; its ITV is {row['envelope_ml']:.1f} ml{grown}."


@dataclass(frozen=True, kw_only=True)
class DoseRecord(Record):
    task = "accumulate"
    FILES = (names.DOSE_FILE, names.DOSE_DICOM_FILE, names.DOSE_TABLE_FILE, names.DVH_FILE, *_ENDING)

    reference: str
    doses: list[Block]
    units: str
    max_dose: float
    structures: list[Block]
    why_no_bands: str | None = None

    def _lines(self) -> Iterator[str]:
        yield f"Accumulated {len(self.doses)} doses on phase {self.reference}."
        yield f"The largest dose is {self.max_dose:.4g}."
        yield from (f"{row['name']}: D95 {_dose(row, 'd95')}, mean {_dose(row, 'mean')}." for row in self.structures)
        if self.why_no_bands:
            yield f"There are no intervals. {self.why_no_bands}"


def _dose(row: Block, name: str) -> str:
    interval = f" (95 %: {row[f'{name}_low']:.4g} to {row[f'{name}_high']:.4g})" if f"{name}_low" in row else ""
    return f"{row[name]:.4g}{interval}"


@dataclass(frozen=True, kw_only=True)
class BatchRecord(Record):
    task = "batch"
    FILES = (names.SUMMARY_FILE, *_ENDING)
    PROGRESS_FILE = names.BATCH_FILE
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


@dataclass(frozen=True, kw_only=True)
class TrainingRecord(Record):
    task = "train"
    FILES = (names.CHECKPOINT_FILE, names.MODEL_FILE, names.WEIGHTS_FILE, names.HISTORY_FILE, names.TEST_FILE, *_ENDING)
    PROGRESS_FILE = names.CHECKPOINT_FILE
    AFTER_INTERRUPT = "Any checkpoint is kept. Run the same command to resume."

    processes: int
    test: Block | None


@dataclass(frozen=True, kw_only=True)
class NetworkRecord(TrainingRecord):
    task = "train-registration"

    splits: dict[str, list[str]]
    spacing_mm: list[float]
    best_epoch: int
    validation: Block

    def _lines(self) -> Iterator[str]:
        yield (
            f"Trained in {self.seconds['train'] / 60:.1f} min on {self.device}; "
            f"the model is that of epoch {self.best_epoch} of {self.settings['epochs']}."
        )
        if not self.test:
            yield "There are no test pairs, so the model was not tested."
            return
        if dice := self.test["dice"]:
            yield (
                f"Test Dice: {dice['network']['mean']:.3f}; with refinement {dice['refined']['mean']:.3f}; "
                f"after the start alone {dice['start']['mean']:.3f}."
            )
        yield f"Folded voxels: {self.test['folded_percent']['network']:.3f} %. Test pairs: {self.test['pairs']}."


@dataclass(frozen=True, kw_only=True)
class PairnetRecord(TrainingRecord):
    task = "train-comparison"

    images: int
    folds: list[Block]
    frame: Block

    def _lines(self) -> Iterator[str]:
        folds = f", cross-validated in {len(self.folds)} folds" if len(self.folds) > 1 else ""
        yield f"Trained in {self.seconds['train'] / 60:.1f} min on {self.device}{folds}."
        if test := self.test:
            yield f"In order: {_figure(test['accuracy'], '.1%')} of {test['pairs']} pairs of held-out subjects."
            yield f"AUC {_figure(test['auc'], '.3f')}; r {_figure(test['r'], '.3f')}."


def _figure(figure: Block, form: str) -> str:
    interval = " (95 %: {:{form}} to {:{form}})".format(*figure["interval"], form=form) if figure["interval"] else ""
    return "not measured" if figure["value"] is None else f"{figure['value']:{form}}{interval}"


@dataclass(frozen=True, kw_only=True)
class ComparisonRecord(Record):
    task = "compare"
    FILES = (names.SCORES_FILE, "change_#.nrrd", *_ENDING)

    supervised: bool
    usual_change: float
    scores: list[float]

    def _lines(self) -> Iterator[str]:
        for image, score in zip(self.inputs["images"], self.scores, strict=True):
            yield f"{image['name']}: {score:+.4g}"

"""The records of a 4D study, and of the dose accumulated over it."""

from collections.abc import Iterator
from dataclasses import dataclass

from corelib.results import names
from corelib.results.records.base import ENDING, Block, Record


@dataclass(frozen=True, kw_only=True)
class PhasesRecord(Record):
    task = "phases"
    _STRUCTURES = names.STRUCTURES_FILE, names.STRUCTURES_DICOM_FILE, names.ITV_FILE, names.ITV_DICOM_FILE
    FILES = (names.PHASES_FILE, names.VENTILATION_FILE, names.MOTION_FILE, *_STRUCTURES, *ENDING)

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
    FILES = (names.DOSE_FILE, names.DOSE_DICOM_FILE, names.DOSE_TABLE_FILE, names.DVH_FILE, *ENDING)

    reference: str
    doses: list[Block]
    units: str
    max_dose: float
    structures: list[Block]
    why_no_bands: str | None = None

    def _lines(self) -> Iterator[str]:
        yield f"Accumulated {len(self.doses)} doses on phase {self.reference}."
        yield f"The largest dose is {self.max_dose:.4g}."
        yield from (
            f"{row['name']}: D95 {dose_figure(row, 'd95')}, mean {dose_figure(row, 'mean')}." for row in self.structures
        )
        if self.why_no_bands:
            yield f"There are no intervals. {self.why_no_bands}"


def dose_figure(row: Block, name: str) -> str:
    interval = f" (95 %: {row[f'{name}_low']:.4g} to {row[f'{name}_high']:.4g})" if f"{name}_low" in row else ""
    return f"{row[name]:.4g}{interval}"

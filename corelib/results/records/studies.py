"""The records of a 4D study, and of the dose accumulated over it."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

from corelib.results import names
from corelib.results.records.base import ENDING, Block, Record


@dataclass(frozen=True, kw_only=True)
class PhasesRecord(Record):
    task = "phases"
    FILES = (
        *(names.PHASES_FILE, names.VENTILATION_FILE, names.MOTION_FILE),
        *(names.STRUCTURES_FILE, names.STRUCTURES_DICOM_FILE, names.ITV_FILE, names.ITV_DICOM_FILE),
        *names.SERIES_FOLDERS,
        *(f"{folder}/#.dcm" for folder in names.SERIES_FOLDERS.values()),
        *(names.MID_STRUCTURES_FILE, names.MID_STRUCTURES_DICOM_FILE, names.ITV_ON_AVERAGE_FILE),
        *ENDING,
    )
    PHASE_FILES: ClassVar = names.STRUCTURES_FILE, names.STRUCTURES_DICOM_FILE
    """In each phase's folder, beside its registration's."""

    reference: str
    exhale: str | None
    inhale: str | None
    grid: Block
    phases: list[Block]
    structures: list[Block]
    used_cycle: bool | None = None
    series: Block | None = None
    """The UID of each DICOM series that was written, by its folder."""

    @property
    def time_weights(self) -> dict[str, float]:
        """Earlier releases stored none."""
        return {str(phase["name"]): phase.get("time_weight", 1 / len(self.phases)) for phase in self.phases}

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
            if "expanded_envelope_ml" in row:
                grown += f", and {row['expanded_envelope_ml']:.1f} ml expanded"
            yield f"{row['name']}: motion {row['amplitude_mm']:.1f} mm; ITV {row['envelope_ml']:.1f} ml{grown}."
        if "time_weight" in self.phases[0]:
            yield f"Mid-position, average and MIP: {', '.join([*names.SERIES_FOLDERS, *(self.series or ())])}."


@dataclass(frozen=True, kw_only=True)
class DoseRecord(Record):
    task = "accumulate"
    FILES = (names.DOSE_FILE, names.DOSE_DICOM_FILE, names.DENSITY_FILE, names.DOSE_TABLE_FILE, names.DVH_FILE, *ENDING)

    reference: str
    doses: list[Block]
    units: str
    max_dose: float
    structures: list[Block]
    why_no_bands: str | None = None
    joules: Block | None = None
    """With energy and mass: what the phases `absorbed`, what was `transferred`, and that dose `in_reference`."""

    def _lines(self) -> Iterator[str]:
        yield f"Accumulated {len(self.doses)} doses on phase {self.reference}."
        unit = "" if self.units == "as given" else f" {self.units}"
        yield f"The largest dose is {self.max_dose:.4g}{unit}."
        if self.joules:
            yield energy_line(self.joules["absorbed"], self.joules["transferred"])
        for row in self.structures:
            yield f"{row['name']}: D95 {dose_figure(row, 'd95', unit)}, mean {dose_figure(row, 'mean', unit)}."
        if self.why_no_bands:
            yield f"There are no intervals. {self.why_no_bands}"


def energy_line(absorbed: float, transferred: float) -> str:
    return f"The tissue absorbed {absorbed:.4g} J, for a dose in Gy, and {transferred:.4g} J were transferred."


def dose_figure(row: Block, name: str, unit: str) -> str:
    interval = f" (95 %: {row[f'{name}_low']:.2f} to {row[f'{name}_high']:.2f})" if f"{name}_low" in row else ""
    return f"{row[name]:.2f}{unit}{interval}"

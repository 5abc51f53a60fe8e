"""The tolerances of a registration's quality section, after AAPM TG-132."""

from dataclasses import dataclass

from corelib.settings.declaring import Settings, flag, number, optional_number


@dataclass(frozen=True, kw_only=True)
class QualitySettings(Settings):
    max_distance_mm: float | None = optional_number(
        0.0, 1000, "The tolerance of landmark, surface and consistency errors. By default the largest voxel dimension."
    )
    min_dice: float = number(0.8, 0, 1, "The tolerance of each structure's Dice.")
    max_volume_percent: float | None = optional_number(
        0.0, 1000, "The tolerance of each structure's difference in volume. By default there is none."
    )
    max_folded_voxels: int = number(0, 0, 2**30, "The tolerance of folding.")
    consistency: bool = flag(True, "Register in reverse too, to measure inverse consistency.")
    uncertainty: bool = flag(True, "Estimate how far each voxel may be off, as uncertainty.nrrd.")
    show_patient: bool = flag(
        False, "Put the patient's name, ID and birth date in the report.", negatable=False, incidental=True
    )

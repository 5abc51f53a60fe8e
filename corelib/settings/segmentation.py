"""What `segment` is told of an image and its atlases."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from corelib.settings.declaring import REQUIRED, Settings, argument, choice, flag, like, path, text
from corelib.settings.inputs import CohortColumns, ImageFiles
from corelib.settings.quality import QualitySettings
from corelib.settings.registration import INITS, RegistrationSettings

WEIGHTED, MAJORITY = "weighted", "majority"
# Two subjects differ in more detail than one does between scans, and nothing slides between them.
_BETWEEN_SUBJECTS = {
    "smoothness": 0.45,
    "node_spacing": 3.0,
    "descriptor_reach": 3.6,
    "sliding_rounds": 0,
    "jacobian_blur": 0.0,
    "data_term": "same-contrast",
}


@dataclass(frozen=True, kw_only=True)
class AtlasInputs(Settings):
    image: Path = argument("The image to segment: a file or a DICOM folder.", "IMAGE")
    atlases: Path = path("A table with each atlas's image and label, as for train-registration.", "TABLE", REQUIRED)
    series: str | None = like(ImageFiles, "series")
    label_names: Path | None = path("A table of the label maps' values and their names.")
    split: str | None = text(None, "Take only the table's rows of this split, such as train. By default all.", "NAME")
    columns: CohortColumns = CohortColumns()
    any_series: bool = flag(False, "Take an RTSTRUCT that names another series than its atlas.", negatable=False)


@dataclass(frozen=True, kw_only=True)
class SegmentSettings(Settings):
    fusion: str = choice(
        WEIGHTED, [WEIGHTED, MAJORITY], "Weigh each atlas by how it matches round each voxel, or give each one vote."
    )
    model: Any = like(RegistrationSettings, "model")
    refine: bool = like(RegistrationSettings, "refine", "Optimise the model's field further for each atlas.")
    init: str = choice("auto", INITS, "The initial alignment of each atlas. auto is affine, or as the model's.")
    device: str = like(RegistrationSettings, "device")
    show_patient: bool = like(QualitySettings, "show_patient")

    def __post_init__(self) -> None:
        super().__post_init__()
        self.registration()

    def registration(self) -> RegistrationSettings:
        shared: dict[str, Any] = {"model": self.model, "refine": self.refine, "device": self.device}
        if self.model is not None:
            return RegistrationSettings(init=self.init, **shared)
        init = "affine" if self.init == "auto" else self.init
        return RegistrationSettings(preset="accurate", params=_BETWEEN_SUBJECTS, init=init, **shared)

"""The files of a task, and what has to be said about those that do not describe themselves."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from corelib.errors import ChronoRegError
from corelib.settings.declaring import Settings, argument, choice, declared, like, path, text
from corelib.settings.registration import comma_separated

LANDMARK_COORDINATES = {
    "lps": "LPS millimetres",
    "ras": "RAS millimetres",
    "index0": "voxel indices from 0",
    "index1": "voxel indices from 1",
    "image-mm": "millimetres from the first voxel",
}
DATE_ORDERS = ("dmy", "mdy", "ymd")


@dataclass(frozen=True)
class ImageFiles:
    """One image, with what belongs to it."""

    image: Path = argument("An image file, or a DICOM folder.", "IMAGE", name="")
    series: str | None = text(None, "Which of several DICOM series to read.", "NUMBER|UID", in_panel=False)
    mask: Path | None = path("Match only where this image is positive.")
    landmarks: Path | None = path("Points in that image. They only score the result, as its TRE.")
    structures: Path | None = path("That image's RTSTRUCT, segmentation or label map. They only score.")
    guides: Path | None = path("Points in that image that pull the field to their partners. They never score.")
    guide_structures: Path | None = path("Structures in that image that pull the field to those of the same name.")
    label: Any = None
    """The number, description and date of its series, known to a host that exported it."""


@dataclass(frozen=True)
class PairInputs(Settings):
    fixed: ImageFiles
    moving: ImageFiles
    landmark_coordinates: str | None = choice(
        None,
        list(LANDMARK_COORDINATES),
        "What the numbers mean in landmark files that do not say: "
        + "; ".join(f"{name} for {meaning}" for name, meaning in LANDMARK_COORDINATES.items())
        + ".",
        in_panel=False,
    )
    raw_size: Any = declared(tuple[int, int, int], None, "The voxel counts of raw volumes.", "X Y Z", in_panel=False)
    raw_spacing: Any = declared(tuple[float, float, float], None, "Their voxel size, in mm.", "X Y Z", in_panel=False)
    sliding_region: Path | None = path(
        "A mask, segmentation or RTSTRUCT of the fixed image: an organ that slides, or all that slides with it."
    )
    different_patients: bool = False
    """Known to a host that exported the images. DICOM series say so themselves."""

    @property
    def paths(self) -> list[Path]:
        return [
            path for part in (self.fixed, self.moving, self) for path in vars(part).values() if isinstance(path, Path)
        ]

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.fixed.landmarks is None) != (self.moving.landmarks is None):
            raise ChronoRegError("Landmarks come in pairs.", "Give both --fixed-landmarks and --moving-landmarks.")
        if (self.fixed.guides is None) != (self.moving.guides is None):
            raise ChronoRegError("Guiding points come in pairs.", "Give both the fixed and the moving ones.")
        if (self.raw_size is None) != (self.raw_spacing is None):
            raise ChronoRegError("A raw volume needs both --raw-size and --raw-spacing.")


@dataclass(frozen=True, kw_only=True)
class CohortColumns:
    subject_column: str | None = text(None, "The column that names the subject. By default subject, if it is there.")
    image_column: str = text("image", "The column with each image's path, relative to the table.")
    label_column: str | None = text(None, "The column with each label map's path. By default label, if it is there.")
    split_column: str | None = text(None, "The column that says train, val or test. By default split, if it is there.")


@dataclass(frozen=True, kw_only=True)
class CohortInputs:
    cohort: Path = argument("A table of scans, or a folder of them.", "COHORT")
    columns: CohortColumns = CohortColumns()
    atlas: Path | None = path("Register this image to each patient.")
    atlas_label: Path | None = path("The atlas's label map.")

    def __post_init__(self) -> None:
        if self.atlas_label and not self.atlas:
            raise ChronoRegError("The atlas's labels were given without an atlas.", "Give its image too.")


@dataclass(frozen=True, kw_only=True)
class VisitColumns(Settings):
    target: str | None = text(None, "A column of numbers whose change is learned. Without it, the order in time is.")
    measure: str | None = text(None, "A column of numbers that the model's scores are compared with, but not taught.")
    covariates: Any = declared(
        list[str],
        (),
        "A column, such as age or sex, that the score may use beside the images.",
        "COLUMN",
        parse=comma_separated,
    )
    subject_column: str = text("subject", "The column that names the subject.")
    time_column: str | None = text(None, "The column with each visit's time, a number or a date. By default time.")
    image_column: str = like(CohortColumns, "image_column")
    image_pattern: str | None = text(
        None, "Make each image's path from columns, as in images/{MRI ID}.nii.gz.", "PATTERN"
    )
    split_column: str | None = like(CohortColumns, "split_column")
    group_column: str | None = text(None, "A column, such as the animal, whose subjects always share a split.")
    date_order: str | None = choice(None, DATE_ORDERS, "The order of day, month and year, where dates do not tell it.")

"""The files of a task, and what has to be said about those that do not describe themselves."""

from dataclasses import dataclass
from pathlib import Path

from corelib.errors import ChronoRegError
from corelib.settings.declaring import Settings, choice, like, text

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

    image: Path
    series: str | None = None
    mask: Path | None = None
    landmarks: Path | None = None
    structures: Path | None = None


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
    )
    raw_size: tuple[int, int, int] | None = None
    raw_spacing_mm: tuple[float, float, float] | None = None
    different_patients: bool = False
    """Known to a host that exported the images. DICOM series say so themselves."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.fixed.landmarks is None) != (self.moving.landmarks is None):
            raise ChronoRegError("Landmarks come in pairs.", "Give both --fixed-landmarks and --moving-landmarks.")
        if (self.raw_size is None) != (self.raw_spacing_mm is None):
            raise ChronoRegError("A raw volume needs both --raw-size and --raw-spacing.")


@dataclass(frozen=True, kw_only=True)
class CohortColumns:
    subject_column: str | None = text(None, "The column that names the subject. By default subject, if it is there.")
    image_column: str = text("image", "The column with each image's path, relative to the table.")
    label_column: str | None = text(None, "The column with each label map's path. By default label, if it is there.")
    split_column: str | None = text(None, "The column that says train, val or test. By default split, if it is there.")


@dataclass(frozen=True, kw_only=True)
class CohortInputs:
    """`cohort` is a table, or a folder of scans."""

    cohort: Path
    columns: CohortColumns = CohortColumns()
    atlas: Path | None = None
    atlas_label: Path | None = None

    def __post_init__(self) -> None:
        if self.atlas_label and not self.atlas:
            raise ChronoRegError("The atlas's labels were given without an atlas.", "Give its image too.")


@dataclass(frozen=True, kw_only=True)
class VisitColumns(Settings):
    target: str | None = text(None, "A column of numbers whose change is learned. Without it, the order in time is.")
    measure: str | None = text(None, "A column of numbers that the model's scores are compared with, but not taught.")
    subject_column: str = text("subject", "The column that names the subject.")
    time_column: str | None = text(None, "The column with each visit's time, a number or a date. By default time.")
    image_column: str = like(CohortColumns, "image_column")
    image_pattern: str | None = text(None, "Make each image's path from columns, as in images/{MRI ID}.nii.gz.")
    split_column: str | None = like(CohortColumns, "split_column")
    group_column: str | None = text(None, "A column, such as the animal, whose subjects always share a split.")
    date_order: str | None = choice(None, DATE_ORDERS, "The order of day, month and year, where dates do not tell it.")

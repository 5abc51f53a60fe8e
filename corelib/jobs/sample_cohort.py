"""A generated cohort as files."""

from functools import partial
from pathlib import Path

from corelib.errors import ChronoRegError
from corelib.files import reading, writing
from corelib.io import write_volume
from corelib.io.images import pictures
from corelib.io.tables.delimited import write_table
from corelib.preprocessing.cohort import loaded
from corelib.progress import Progress, silent
from corelib.samples import organ_cohort, tumour_visits
from corelib.settings.comparison import TumourCohort

_TABLE = "cohort.csv"
_SUBJECTS = 100


def write_organ_cohort(folder: Path, count: int) -> Path:
    """Returns the table. The last two subjects are for the test, and the two before them for validation."""
    rows, splits = [], ["train"] * (count - 4) + ["val", "val", "test", "test"]
    for row, split in zip(organ_cohort(count), splits, strict=True):
        names = f"images/{row.subject}.nrrd", f"labels/{row.subject}.nrrd"
        for source, name in zip((row.image, row.label), names, strict=True):
            assert source is not None
            write_volume(loaded(source), folder / name)
        rows.append([row.subject, *names, split])
    write_table(folder / _TABLE, ["subject", "image", "label", "split"], rows)
    return folder / _TABLE


def write_tumour_cohort(
    folder: Path,
    settings: TumourCohort,
    *,
    images: Path | None = None,
    suffix: str = ".nii.gz",
    overwrite: bool = False,
    progress: Progress = silent,
) -> Path:
    """Returns the table, which is written last."""
    if (folder / _TABLE).exists() and not overwrite:
        raise ChronoRegError(f"{folder}: It already holds a {_TABLE}. Choose another folder, or pass --overwrite.")
    backgrounds = [partial(pictures.read_image, path) for path in _images_in(images)] if images else []
    count, rows = settings.subjects or len(backgrounds) or _SUBJECTS, []
    options = {"dimensions": settings.dimensions, "seed": settings.seed}
    for visit in tumour_visits(count, backgrounds=backgrounds, nuisance=settings.nuisance, **options):
        progress((int(visit.subject) - 1) / count, "Drawing tumours")
        # An earlier table must not describe the new images.
        (folder / _TABLE).unlink(missing_ok=True)
        names = [f"tumours/{visit.subject}_{visit.time}{ending}{suffix}" for ending in ("", "_mask")]
        write_volume(visit.image, folder / names[0])
        write_volume(visit.tumour, folder / names[1])
        rows.append([visit.subject, visit.time, *names, round(visit.radius_mm, 4), visit.split])
    with writing(folder / _TABLE) as target:
        write_table(target, ["subject", "time", "image", "mask", "radius_mm", "split"], rows)
    return folder / _TABLE


def _images_in(folder: Path) -> list[Path]:
    with reading(folder):
        files = sorted(file for file in folder.glob("[!.]*") if file.name.lower().endswith(pictures.SUFFIXES))
        if not files:
            raise ChronoRegError("It holds no images.", "Give a folder of NIfTI, NRRD, PNG, JPEG, TIFF or .npy files.")
    return files

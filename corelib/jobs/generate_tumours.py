"""Write a cohort of growing tumours."""

from functools import partial
from pathlib import Path

from corelib.errors import ChronoRegError, OccupiedError
from corelib.files import reading, writing
from corelib.io import write_volume
from corelib.io.images import pictures
from corelib.io.tables.delimited import write_table
from corelib.outputs.cohorts import COHORT_FILE
from corelib.progress import Progress, silent
from corelib.samples import tumour_visits
from corelib.settings.comparison import TumourCohort

_SUBJECTS = 100


def write_tumour_cohort(
    out: Path,
    settings: TumourCohort,
    *,
    images: Path | None = None,
    suffix: str = ".nii.gz",
    overwrite: bool = False,
    progress: Progress = silent,
) -> Path:
    """Returns the table, which is written last."""
    if (out / COHORT_FILE).exists() and not overwrite:
        raise OccupiedError(f"{out}: It already holds a {COHORT_FILE}.")
    backgrounds = [partial(pictures.read_image, path) for path in _images_in(images)] if images else []
    count, rows = settings.subjects or len(backgrounds) or _SUBJECTS, []
    options = {"dimensions": settings.dimensions, "seed": settings.seed}
    for visit in tumour_visits(count, backgrounds=backgrounds, nuisance=settings.nuisance, **options):
        progress((int(visit.subject) - 1) / count, "Drawing tumours")
        # An earlier table must not describe the new images.
        (out / COHORT_FILE).unlink(missing_ok=True)
        names = [f"tumours/{visit.subject}_{visit.time}{ending}{suffix}" for ending in ("", "_mask")]
        write_volume(visit.image, out / names[0])
        write_volume(visit.tumour, out / names[1])
        rows.append([visit.subject, visit.time, *names, round(visit.radius_mm, 4), visit.split])
    with writing(out / COHORT_FILE) as target:
        write_table(target, ["subject", "time", "image", "mask", "radius_mm", "split"], rows)
    return out / COHORT_FILE


def _images_in(folder: Path) -> list[Path]:
    with reading(folder):
        files = sorted(file for file in folder.glob("[!.]*") if file.name.lower().endswith(pictures.SUFFIXES))
        if not files:
            raise ChronoRegError("It holds no images.", "Give a folder of NIfTI, NRRD, PNG, JPEG, TIFF or .npy files.")
    return files

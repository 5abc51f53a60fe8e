"""A generated cohort of organs as files."""

from pathlib import Path

from corelib.io import write_volume
from corelib.io.tables.delimited import write_table
from corelib.preprocessing.cohort import loaded
from corelib.samples import organ_cohort

COHORT_FILE = "cohort.csv"


def write_organ_cohort(folder: Path, count: int) -> Path:
    """Returns the table. The last two subjects are for the test, and the two before them for validation."""
    rows, splits = [], ["train"] * (count - 4) + ["val", "val", "test", "test"]
    for row, split in zip(organ_cohort(count), splits, strict=True):
        names = f"images/{row.subject}.nrrd", f"labels/{row.subject}.nrrd"
        for source, name in zip((row.image, row.label), names, strict=True):
            assert source is not None
            write_volume(loaded(source), folder / name)
        rows.append([row.subject, *names, split])
    write_table(folder / COHORT_FILE, ["subject", "image", "label", "split"], rows)
    return folder / COHORT_FILE

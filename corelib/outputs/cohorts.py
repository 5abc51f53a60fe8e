"""A generated cohort of organs as files."""

from pathlib import Path

from corelib.io import write_volume
from corelib.io.tables.delimited import write_table
from corelib.preprocessing.cohort import loaded
from corelib.samples import organ_cohort
from corelib.samples.organs import PART_NAMES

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


def write_organ_atlases(folder: Path, count: int, spacing_mm: float) -> dict[str, str]:
    """And one more subject, with its true labels. Returns the files' names by the options of `segment`."""
    files = {"image": "patient.nrrd", "atlases": "atlases.csv", "label_names": "names.csv"}
    rows = [[f"{number:03}", f"images/{number:03}.nrrd", f"labels/{number:03}.nrrd"] for number in range(1, count + 1)]
    names = [*(row[1:] for row in rows), [files["image"], "true_labels.nrrd"]]
    for subject, (image, label) in zip(organ_cohort(count + 1, spacing_mm=spacing_mm), names, strict=True):
        assert subject.label is not None
        write_volume(loaded(subject.image), folder / image)
        write_volume(loaded(subject.label), folder / label)
    write_table(folder / files["atlases"], ["subject", "image", "label"], rows)
    write_table(folder / files["label_names"], ["label", "name"], enumerate(PART_NAMES, 1))
    return files

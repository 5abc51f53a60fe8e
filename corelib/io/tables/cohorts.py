"""Tables that list a cohort's scans."""

import re
from functools import partial
from pathlib import Path

from corelib.errors import ChronoRegError
from corelib.files import AnyPath, reading
from corelib.geometry import Volume
from corelib.io.images import itk_images, nifti
from corelib.io.images.volumes import read_volume
from corelib.io.tables.delimited import Row
from corelib.io.tables.listings import find_column, listed_path, read_listing, report_unused, require_width
from corelib.preprocessing.cohort import CohortRow
from corelib.settings.inputs import CohortColumns

_SUFFIXES = (*itk_images.READ_SUFFIXES, *nifti.SUFFIXES)
_LABEL_NAME = re.compile(r"(?<![a-z])(seg|segmentation|labels?|mask)(?![a-z])", re.IGNORECASE)


def read_cohort(
    path: AnyPath,
    *,
    subject_column: str | None = None,
    image_column: str = CohortColumns.image_column,
    label_column: str | None = None,
    split_column: str | None = None,
) -> list[CohortRow]:
    """The rows of a table, or the scans in a folder. No image is read yet.

    The columns subject, label and split are used if they are there. One that is named here must be there.

        cohort = corelib.read_cohort("cohort.csv", subject_column="Patient ID")
    """
    with reading(path) as source:
        if source.is_dir():
            return _scans_in(source)
        header, rows = read_listing(source, image_column)
        named = {"subject": subject_column, "image": image_column, "label": label_column, "split": split_column}
        columns = {role: find_column(header, name or role, required=bool(name)) for role, name in named.items()}
    report_unused(header, columns)
    return [_cohort_row(row, header, columns, source.absolute().parent) for row in rows]


def _scans_in(folder: Path) -> list[CohortRow]:
    """Its image files or, where there are none, its folders, as DICOM series."""
    entries = sorted(entry.absolute() for entry in folder.iterdir() if not entry.name.startswith("."))
    files = [entry for entry in entries if entry.name.lower().endswith(_SUFFIXES)]
    series = [entry for entry in entries if entry.is_dir()]
    if not (files or series):
        raise ChronoRegError("It holds no scans.", "Give a folder of images or of DICOM series, or a table.")
    if labels := [file.name for file in files if _LABEL_NAME.search(file.name)]:
        raise ChronoRegError(f"{labels[0]} seems to be a label map.", "List the scans and their labels in a table.")
    # A DICOM folder is often named after the patient, and subjects appear in the report.
    subjects = [re.sub(r"(?i)\.\w+(\.gz)?$", "", file.name) for file in files]
    subjects = subjects or [f"series {number + 1}" for number in range(len(series))]
    return [
        CohortRow(subject=subject, image=partial(read_volume, entry))
        for subject, entry in zip(subjects, files or series, strict=True)
    ]


def _cohort_row(row: Row, header: Row, columns: dict[str, int | None], folder: Path) -> CohortRow:
    """A row's faults come out when its image is loaded, so that a trainer can list them with all others."""
    cells = {role: "" if column is None else row.cell(column) for role, column in columns.items()}

    def read(role: str) -> Volume:
        if role == "image":
            require_width(row, header)
        if not cells[role]:
            raise ChronoRegError(f"It names no {role}.")
        return read_volume(listed_path(cells[role], folder))

    return CohortRow(
        subject=f"line {row.line}" if columns["subject"] is None else cells["subject"],
        image=partial(read, "image"),
        label=partial(read, "label") if cells["label"] else None,
        split=cells["split"] or None,
        line=row.line,
    )

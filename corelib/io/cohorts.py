"""Tables that list a cohort's scans."""

import logging
import os
import re
from functools import partial
from pathlib import Path

from corelib.errors import ChronoRegError
from corelib.files import AnyPath, reading
from corelib.geometry import Volume
from corelib.geometry.cohort import CohortRow
from corelib.io import itk_images, nifti
from corelib.io.tables import Row, column_key, rows_under_header
from corelib.io.volumes import read_volume
from corelib.records import read_text
from corelib.settings.inputs import CohortColumns

_SUFFIXES = (*itk_images.READ_SUFFIXES, *nifti.SUFFIXES)
_LABEL_NAME = re.compile(r"(?<![a-z])(seg|segmentation|labels?|mask)(?![a-z])", re.IGNORECASE)

_log = logging.getLogger(__name__)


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
        header, rows = rows_under_header(read_text(source), image_column)
        named = {"subject": subject_column, "image": image_column, "label": label_column, "split": split_column}
        columns = {role: _column(header, name or role, required=bool(name)) for role, name in named.items()}
        if not rows:
            raise ChronoRegError("It has a header, but no rows.")
    _report_unused(header, columns)
    rows = _without_comments(rows)
    return [_cohort_row(row, columns, len(header.cells), source.absolute().parent) for row in rows]


def _scans_in(folder: Path) -> list[CohortRow]:
    """Its image files or, where there are none, its folders, as DICOM series."""
    entries = sorted(entry.absolute() for entry in folder.iterdir() if not entry.name.startswith("."))
    files = [entry for entry in entries if entry.name.lower().endswith(_SUFFIXES)]
    series = [entry for entry in entries if entry.is_dir()]
    if not (files or series):
        raise ChronoRegError("It holds no scans. Give a folder of images or of DICOM series, or a table.")
    if labels := [file.name for file in files if _LABEL_NAME.search(file.name)]:
        raise ChronoRegError(f"{labels[0]} seems to be a label map. List the scans and their labels in a table.")
    # A DICOM folder is often named after the patient, and subjects appear in the report.
    subjects = [re.sub(r"(?i)\.\w+(\.gz)?$", "", file.name) for file in files]
    subjects = subjects or [f"series {number + 1}" for number in range(len(series))]
    return [
        CohortRow(subject=subject, image=partial(read_volume, entry))
        for subject, entry in zip(subjects, files or series, strict=True)
    ]


def _column(header: Row, name: str, *, required: bool) -> int | None:
    found = [number for number, cell in enumerate(header.cells) if column_key(cell) == column_key(name)]
    if len(found) > 1:
        raise ChronoRegError(f"Line {header.line} has {len(found)} columns named {name!r}. Rename all but one.")
    if required and not found:
        raise ChronoRegError(f"It has no column {name!r}. Line {header.line} has {', '.join(header.cells)}.")
    return found[0] if found else None


def _report_unused(header: Row, columns: dict[str, int | None]) -> None:
    """A subject or a split under another name would let one patient into two splits."""
    absent = [role for role, column in columns.items() if column is None]
    unused = [name for column, name in enumerate(header.cells) if name and column not in columns.values()]
    if absent and unused:
        _log.warning(
            "The table has no column named %s, and these are not used: %s. If one is meant, name it with %s.",
            " or ".join(absent),
            ", ".join(unused),
            " or ".join(f"--{role}-column" for role in absent),
        )


def _without_comments(rows: list[Row]) -> list[Row]:
    """Where every row starts with #, that is how the subjects are numbered."""
    kept = [row for row in rows if not row.is_comment]
    if kept and (lines := [str(row.line) for row in rows if row.is_comment]):
        _log.warning("These lines of the table start with # and are left out: %s.", ", ".join(lines))
    return kept or rows


def _cohort_row(row: Row, columns: dict[str, int | None], width: int, folder: Path) -> CohortRow:
    """A row's faults come out when its image is loaded, so that a trainer can list them with all others."""
    cells = {role: "" if column is None else row.cell(column) for role, column in columns.items()}

    def read(role: str) -> Volume:
        if role == "image" and any(row.cells[width:]):
            raise ChronoRegError("It has more cells than the header. Put quotes round text that holds the separator.")
        if not cells[role]:
            raise ChronoRegError(f"It names no {role}.")
        if "\N{REPLACEMENT CHARACTER}" in cells[role]:
            raise ChronoRegError(f"The letters of {cells[role]!r} are not UTF-8. Save the table as CSV UTF-8.")
        return read_volume(folder / os.path.expanduser(cells[role].replace("\\", "/")))  # noqa: PTH111

    return CohortRow(
        subject=f"line {row.line}" if columns["subject"] is None else cells["subject"],
        image=partial(read, "image"),
        label=partial(read, "label") if cells["label"] else None,
        split=cells["split"] or None,
        line=row.line,
    )

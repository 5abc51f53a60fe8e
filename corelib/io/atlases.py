"""A table of atlases, and each one's image and labels."""

import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from corelib.atlases.atlas import Atlas
from corelib.errors import ChronoRegError
from corelib.files import naming, reading
from corelib.geometry import Grid, Volume
from corelib.geometry.grid import corners_mm, grid_record
from corelib.geometry.structures import Structure, from_labels
from corelib.io.dicom.objects import modality_of
from corelib.io.images.volumes import read_volume, read_volume_and_uids
from corelib.io.structures import ANY_SERIES, is_segmentation, read_structures
from corelib.io.tables.delimited import Row, column_key, parse_numbers, unescaped
from corelib.io.tables.listings import UNKNOWN, find_column, listed_path, read_listing, require_width
from corelib.settings.segmentation import AtlasInputs

_VALUE_COLUMNS = "label", "value", "index", "number", "id"
# Of the labelled voxels, the part that have their neighbour's label. An image's grey values seldom do.
_LEAST_PATCHY, _FEWEST_GREYS = 0.25, 20


@dataclass(frozen=True)
class AtlasRow:
    """`image` and `label` are its cells. A row's faults come out when it is loaded, so that it alone is left out."""

    subject: str
    image: str
    label: str
    _row: Row
    _header: Row
    _folder: Path

    @property
    def paths(self) -> list[Path]:
        return [
            self._folder / cell.replace("\\", "/") for cell in (self.image, self.label) if cell and "\0" not in cell
        ]

    def load(self, label_names: Mapping[int, str], any_series: bool) -> Atlas:
        require_width(self._row, self._header)
        if not self.image:
            raise ChronoRegError("It names no image.")
        image, uids = read_volume_and_uids(listed_path(self.image, self._folder), None, None)
        with reading(listed_path(self.label, self._folder)) as path:
            has_names = is_segmentation(path) or modality_of(path) not in ("", "CT", "MR")
        if has_names:
            scan, remedy = {"grid": grid_record(image.grid), **uids}, None if any_series else ANY_SERIES
            return Atlas(image, read_structures(path, scan, "its image", remedy=remedy).structures)
        labels = read_volume(path)
        with naming(path, "read"):
            structures = _structures_of(labels, image.grid)
        return Atlas(image, [replace(own, name=label_names.get(own.number, own.name)) for own in structures])


def read_atlases(inputs: AtlasInputs) -> list[AtlasRow]:
    """Each has a name of its own. A row without labels has an empty `label`."""
    given = inputs.columns
    with reading(inputs.atlases) as path:
        if path.is_dir():
            raise ChronoRegError("It is a folder.", "Give a table with the columns image and label.")
        header, rows = read_listing(path, given.image_column)
        image = find_column(header, given.image_column, required=True) or 0
        label = find_column(header, given.label_column or "label", required=True) or 0
        subject = find_column(header, given.subject_column or "subject", required=bool(given.subject_column))
        if inputs.split:
            split = find_column(header, given.split_column or "split", required=True) or 0
            present = ", ".join(dict.fromkeys(filter(None, (row.cell(split) for row in rows)))) or "none"
            if not (rows := [row for row in rows if _split_key(row.cell(split)) == _split_key(inputs.split)]):
                raise ChronoRegError(f"No row has the split {inputs.split!r}.", f"Its splits are: {present[:200]}.")
        cells = ["" if row.cell(label).lower() in UNKNOWN else row.cell(label) for row in rows]
        if not any(cells):
            raise ChronoRegError("No row names a label file.", "An atlas is an image with its labels.")
    names = ["" if subject is None else _one_line(row.cell(subject)) for row in rows]
    names = [
        f"line {row.line}" if not name else name if names.count(name) == 1 else f"{name} (line {row.line})"
        for name, row in zip(names, rows, strict=True)
    ]
    return [
        AtlasRow(name, row.cell(image), cell, row, header, path.absolute().parent)
        for name, row, cell in zip(names, rows, cells, strict=True)
    ]


def read_label_names(given: Path) -> dict[int, str]:
    with reading(given) as path:
        try:
            header, rows = read_listing(path, "name")
        except ChronoRegError as error:
            raise ChronoRegError(error.cause.removesuffix(" Options name other columns."), error.remedy) from error
        if not (keys := [key for key in _VALUE_COLUMNS if key in map(column_key, header.cells)]):
            raise ChronoRegError("It has no column of label values.", f"Name it one of {', '.join(_VALUE_COLUMNS)}.")
        value, name = (find_column(header, key, required=True) or 0 for key in (keys[0], "name"))
        names: dict[int, str] = {}
        for row, (number,) in zip(rows, parse_numbers(rows, [value]), strict=True):
            require_width(row, header)
            if number % 1 or int(number) in names:
                raise ChronoRegError(f"Line {row.line} has {row.cell(value)}, which is repeated or no whole number.")
            names[int(number)] = _one_line(row.cell(name)) or str(int(number))
    return names


def _split_key(cell: str) -> str:
    """Training is train, as for a network."""
    return re.sub(r"^(train|val|test)(ing|id|idate|idation)$", r"\1", column_key(unicodedata.normalize("NFKC", cell)))


def _one_line(cell: str) -> str:
    """A name goes into headers, and to the terminal."""
    return " ".join("".join(" " if unicodedata.category(sign) == "Cc" else sign for sign in unescaped(cell)).split())


def _structures_of(labels: Volume, image: Grid) -> list[Structure]:
    if (grid := labels.grid).ndim != image.ndim:
        raise ChronoRegError(f"It is {grid.ndim}D, and its image {image.ndim}D.")
    # Flipped axes give the same corners in another order.
    apart_mm = np.linalg.norm(corners_mm(grid)[:, None] - corners_mm(image), axis=-1).min(axis=0).max()
    if grid.shape == image.shape and apart_mm > image.spacing_mm.max() / 2:
        raise ChronoRegError(
            "It has its image's shape, but another spacing or position.", "Save it with the image's header."
        )
    values, neighbours = labels.array[..., 1:], labels.array[..., :-1]
    is_patchy = np.count_nonzero((values == neighbours) & (values != 0)) >= _LEAST_PATCHY * np.count_nonzero(values)
    if not is_patchy and len(np.unique(values)) > _FEWEST_GREYS:
        raise ChronoRegError("It looks like an image, not a label map.")
    return list(from_labels(labels))

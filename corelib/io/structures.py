"""Structures in whichever format: a label map, a Slicer segmentation or an RT structure set."""

import itertools
import logging
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from pydicom import Dataset

from corelib.errors import ChronoRegError
from corelib.files import naming, reading, writing
from corelib.geometry import Grid, Volume
from corelib.geometry.grid import grid_in_3d
from corelib.geometry.structures import Structure, boxed, from_labels, label_layers, usual_colour
from corelib.io.dicom import objects, structure_sets
from corelib.io.dicom.objects import ImageRecord
from corelib.io.images import itk_images
from corelib.io.images.volumes import read_volume, write_volume
from corelib.io.verdicts import verdict_header
from corelib.results.verdict import Verdict

SEGMENTATION_SUFFIX = ".seg.nrrd"
ANY_SERIES = "If it holds for that one too, pass --any-series."
_NOTES = ("ID", "Tags")

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class StoredStructures:
    """They came from the structure set `dataset`, or from voxels on `grid`.

    `margins` are the same structures, grown. They are written beside them. `label` tells a structure set from
    others in a planning system's list.
    """

    structures: list[Structure]
    dataset: Dataset | None = None
    grid: Grid | None = None
    margins: Sequence[Structure] = ()
    label: str = ""


def is_segmentation(path: Path) -> bool:
    is_nrrd = path.is_file() and path.suffix.lower() in (".nrrd", ".nhdr")
    return is_nrrd and "segment0_id" in itk_images.read_header(path)[0]


def read_structures(path: Path, image: ImageRecord, role: str, *, remedy: str | None = "") -> StoredStructures:
    """`image` is what they were drawn on, and `role` its name in messages. A `remedy` of None trusts that."""
    grid, dataset, own_grid = grid_in_3d(Grid(**image["grid"])), None, None
    with reading(path):
        if objects.modality_of(path):
            dataset = objects.read_object(path, "RTSTRUCT")
            if remedy is not None:
                structure_sets.structure_references(dataset).require_on(image, role, remedy or "Give that one's own.")
            structures = structure_sets.structures_in(dataset, grid, objects.slice_places(image))
        elif is_segmentation(path):
            structures, own_grid = _read_segmentation(path)
    if dataset is None and not is_segmentation(path):
        labels = read_volume(path)
        with naming(path, "read"):
            structures, own_grid = list(from_labels(labels)), labels.grid
    if not any(structure.points_mm is not None or structure.in_box(grid)[1].any() for structure in structures):
        raise ChronoRegError(f"{path}: None of its structures lies in {role}.", "Check that it was drawn on that one.")
    return StoredStructures(_distinctly_numbered(structures), dataset, own_grid)


def write_structures(
    stored: StoredStructures, grid: Grid, image: ImageRecord, path: Path, verdict: Verdict | None = None
) -> None:
    """On `grid`, which is that of `image` or a box in it."""
    name, structures, whole = path.name.lower(), stored.structures, grid_in_3d(grid)
    offset = max(100, 10 ** len(str(max((structure.number for structure in structures), default=1))))
    # A structure may have several margins.
    offsets = defaultdict[int, Iterator[int]](lambda: itertools.count(offset, offset))
    margins = [replace(grown, number=grown.number + next(offsets[grown.number])) for grown in stored.margins]
    if name.endswith(".dcm"):
        with writing(path) as target:
            objects.require_dicom(image, "the image that it is mapped onto")
            structure_sets.write_structure_set(
                [*structures, *margins], image, stored.dataset, target, verdict, stored.label
            )
        return
    layers, places = label_layers(structures, whole)
    written = [set(np.unique(layer[layer > 0]).tolist()) for layer in layers]
    if thin := [
        repr(structure.name)
        for structure, at in zip(structures, places, strict=True)
        if structure.coverage and structure.number not in written[at]
    ]:
        _log.warning("These are smaller than the voxels, and are written empty: %s.", ", ".join(thin))
    # Apart from the plain ones, whose voxels they must not change, and which they must hold whole.
    plain = {own.number: (layers[at], own.number) for own, at in zip(structures, places, strict=True)}
    margins = [_holding(grown, np.equal(*plain[grown.number % offset]), whole) for grown in margins]
    if name.endswith(SEGMENTATION_SUFFIX):
        if margins:
            more, their_places = label_layers(margins, whole)
            places += [len(layers) + at for at in their_places]
            structures, layers = [*structures, *margins], layers + more
        with writing(path) as target:
            voxels = layers[0] if len(layers) == 1 else np.stack(layers, axis=-1)
            header = {**_header(structures, places, whole), **verdict_header(verdict)}
            itk_images.write_itk(voxels, whole, target, header, compressed=True)
    elif len(layers) > 1:
        overlapping = structures[places.index(1)].name
        raise ChronoRegError(
            f"{path}: {overlapping!r} overlaps another structure.", "End the name in .seg.nrrd or .dcm."
        )
    else:
        labels = _with_rims(layers[0], margins, whole) if margins else layers[0]
        write_volume(Volume(labels.reshape(grid.shape), grid), path, verdict=verdict)


def _holding(grown: Structure, plain: np.ndarray, grid: Grid) -> Structure:
    return replace(grown, coverage=boxed((label_layers([grown], grid)[0][0] > 0) | plain, grid))


def _with_rims(labels: np.ndarray, margins: Sequence[Structure], grid: Grid) -> np.ndarray:
    """A label map has one value for each voxel, so a margin gets only what is still free."""
    labels, crowded = labels.astype(np.min_scalar_type(max(grown.number for grown in margins))), []
    for grown in margins:
        inside = grown.on(grid) > 0.5
        if len(np.unique(labels[inside & (labels > 0)])) > 1:
            crowded.append(repr(grown.name))
        labels[inside & (labels == 0)] = grown.number
    _log.info("Margins are rims with labels of their own: %s is %d.", repr(margins[0].name), margins[0].number)
    if crowded:
        _log.warning("Other labels cut these short: %s. A .seg.nrrd holds them whole.", ", ".join(crowded))
    return labels


def _distinctly_numbered(structures: list[Structure]) -> list[Structure]:
    """Each layer of a segmentation counts from 1, and a structure set may count from 0."""
    numbers = {structure.number for structure in structures}
    if len(numbers) == len(structures) and min(numbers) > 0:
        return structures
    return [replace(structure, number=number) for number, structure in enumerate(structures, 1)]


def _read_segmentation(path: Path) -> tuple[list[Structure], Grid]:
    voxels, grid, header = itk_images.read_itk(path)
    layers, structures = voxels.reshape(*grid.shape, -1), []
    if "fractional" in "".join(value for key, value in header.items() if key.endswith("representation")).lower():
        raise ChronoRegError("It is a fractional segmentation.", "Save it as a binary label map.")
    for index in itertools.takewhile(lambda index: f"segment{index}_id" in header, itertools.count()):
        segment = {
            key.partition("_")[2]: _unescaped(value)
            for key, value in header.items()
            if key.startswith(f"segment{index}_")
        }
        try:
            # Before Slicer 4.11, each segment had a layer to itself.
            layer, number = layers[..., int(segment.get("layer", index))], int(segment.get("labelvalue", 1))
            colour = tuple(map(float, segment.get("color", "").split()))[:3] or usual_colour(index + 1)
        except (ValueError, IndexError) as error:
            raise ChronoRegError(f"The header of its segment {index} is damaged.", "Save it again.") from error
        coverage = boxed(layer == number if "labelvalue" in segment else layer > 0, grid)
        notes = {name: segment[name.lower()] for name in _NOTES if name.lower() in segment}
        structures.append(
            Structure(
                name=segment.get("name", segment["id"]), number=number, colour=colour, coverage=coverage, notes=notes
            )
        )
    return structures, grid


def _unescaped(value: str) -> str:
    return value.replace("\\\\", "\\")


def _header(structures: Sequence[Structure], layers: Sequence[int], grid: Grid) -> Mapping[str, str]:
    header = {
        "Segmentation_MasterRepresentation": "Binary labelmap",
        "Segmentation_ReferenceImageExtentOffset": "0 0 0",
    }
    header["Segmentation_ContainedRepresentationNames"] = "Binary labelmap|"
    for index, (structure, layer) in enumerate(zip(structures, layers, strict=True)):
        values = {
            "ID": f"Segment_{structure.number}",
            **{name: structure.notes[name] for name in _NOTES if name in structure.notes},
            "Name": structure.name,
            "Color": " ".join(f"{part:.6g}" for part in structure.colour),
            "LabelValue": str(structure.number),
            "Layer": str(layer),
            "Extent": " ".join(f"0 {side - 1}" for side in grid.shape[::-1]),
        }
        header |= {f"Segment{index}_{key}": value for key, value in values.items()}
    return header

"""A result's folder, written again from its nodes. So what follows from it works in a reopened scene too."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from corelib.errors import ChronoRegError
from corelib.geometry import Grid
from corelib.geometry.field import field_on
from corelib.geometry.grid import grid_record
from corelib.io import write_field, write_volume
from corelib.io.dicom import read_series
from corelib.io.flipping import flipped_axes, on_lattice
from corelib.json_files import write_record
from corelib.results import names
from corelib.results.records import FORMAT_VERSION
from corelib.slicer_host.exporting import Exports
from corelib.slicer_host.hierarchy import file_of
from corelib.slicer_host.originals import link_files, slice_files
from corelib.slicer_host.outputs import own_parent, replaced_by
from corelib.slicer_host.results import PairResult, SequenceResult
from corelib.slicer_host.transforms import field_from_node, linear_matrix, nowhere, probed, to_world
from corelib.slicer_host.volumes import Placing, require_unmoved, volume_from_node

_SAME_MM = 0.01


def restore_pair(
    result: PairResult, folder: Path, *, radius: bool = False, images: bool = False, identified: str = ""
) -> None:
    """Like the transform's node, its field leads to the moving volume's own coordinates.

    The volume with the role `identified` gets its series' UIDs, against which an RTDOSE is checked.
    """
    if not (placement := result._placement):
        raise ChronoRegError("This result is of an earlier release, which kept too little of it.", "Register again.")
    if not result.transform:
        raise ChronoRegError("The result's transform was deleted.", "Register again.")
    grid, moving = Grid(**placement["grid"]), Grid(**placement["moving"])
    if not np.allclose(probed(result.transform, grid), placement["probes"], rtol=0, atol=_SAME_MM):
        raise ChronoRegError(
            f"'{result.transform.GetName()}' has been changed, inverted or filled again since this result.",
            "Undo that, or register again.",
        )
    if radius and not result.uncertainty:
        raise ChronoRegError("A margin needs the uncertainty map, which this result lacks.", "Leave the margin out.")
    require_unmoved(result.fixed, placement["fixed"], to_world)
    require_unmoved(result.moving, placement["moving_corners"], nowhere)
    record = _located(result.record)
    if flipped_axes(Grid(**record["inputs"]["moving"]["grid"]), moving) is None:
        record["inputs"]["moving"] = {"image": "moving", "grid": grid_record(moving)}
        record["initial_matrix"] = None
    if identified and (node := getattr(result, identified)):
        _identify(record["inputs"][identified], node, folder / "series")
    if images:
        for role, placing in (("fixed", to_world), ("moving", nowhere)):
            if not (node := getattr(result, role)):
                raise ChronoRegError(f"The {role} volume was deleted, and is needed for this.", "Register again.")
            _restore_image(record["inputs"][role], node, placing, folder / f"{role}.nrrd")
    _restore_registration(record, grid, result.transform, result.uncertainty if radius else None, folder)


def restore_study(result: SequenceResult, folder: Path, *, radius: bool, images: bool) -> None:
    if not (placement := result._placement):
        raise ChronoRegError("This result is of an earlier release, which kept too little of it.", "Register again.")
    if placement["is_transformed"]:
        raise ChronoRegError("The phases were under transforms.", "Harden those, and register the sequence again.")
    phases, frames = [phase["name"] for phase in result.record["phases"]], result.frames
    if not (result.transforms and result.transforms.GetNumberOfDataNodes() == len(phases)):
        raise ChronoRegError("The sequence of transforms was deleted or changed.", "Register the sequence again.")
    radii = result.uncertainties if radius else None
    radii = radii if radii and radii.GetNumberOfDataNodes() == len(phases) else None
    reference = phases.index(result.record["reference"])
    require_unmoved(frames.nodes[reference], placement["fixed"], nowhere)
    anatomy, grid = volume_from_node(frames.nodes[reference], nowhere), Grid(**result.record["grid"])
    for number, (name, stored) in enumerate(zip(phases, placement["records"], strict=True)):
        record = _located(stored)
        if images:
            _restore_image(record["inputs"]["moving"], frames.nodes[number], nowhere, folder / f"scan-{number}.nrrd")
        uncertainty = radii.GetNthDataNode(number) if radii and number != reference else None
        _restore_registration(record, grid, result.transforms.GetNthDataNode(number), uncertainty, folder / name)
    write_volume(on_lattice(anatomy, grid) or anatomy, folder / phases[reference] / names.WARPED_FILE)
    write_record(result.record, folder / names.RESULT_FILE, FORMAT_VERSION)


def on_moving(result: PairResult) -> Placing:
    """How a node of the moving volume lies in that volume's own coordinates, whether or not the result is applied."""
    replaced = result.transform and replaced_by(result.transform)

    def placing(node: Any) -> Any:
        if node.GetParentTransformNode() is result.transform or own_parent(node, result.moving) is replaced:
            return None
        if replaced:
            raise ChronoRegError(
                f"'{node.GetName()}' is not under '{replaced.GetName()}', as the moving volume was, so its place is "
                "unclear.",
                "Put it under that transform, or under the result's.",
            )
        return to_world(node)

    return placing


def _restore_registration(record: dict[str, Any], grid: Grid, transform: Any, uncertainty: Any, folder: Path) -> None:
    matrix = linear_matrix(transform.GetTransformFromParent())
    field = field_from_node(transform, grid, record["initial_matrix"] if matrix is None else matrix)
    field = field_on(field, grid) if matrix is None and record["initial_matrix"] is None else field
    write_field(field, folder / names.FIELD_FILE)
    if uncertainty:
        if not (radius := on_lattice(volume_from_node(uncertainty, nowhere), grid)):
            raise ChronoRegError("The uncertainty map has been moved or resampled.", "Register again.")
        write_volume(radius, folder / names.UNCERTAINTY_FILE)
    write_record(record | {"initial_matrix": field.initial_matrix.tolist()}, folder / names.RESULT_FILE, FORMAT_VERSION)


def _located(record: Mapping[str, Any]) -> dict[str, Any]:
    """A copy in which each series' first file is where the DICOM database has it now."""
    inputs = {
        role: image | ({"first_file": str(file_of(uids[0]) or "")} if (uids := image.get("instance_uids")) else {})
        for role, image in record["inputs"].items()
    }
    return {**record, "inputs": inputs}


def _identify(image: dict[str, Any], node: Any, folder: Path) -> None:
    """Only where it still lies as its series does."""
    if "series_uid" not in image and (files := slice_files(node)):
        link_files(files, folder)
        with suppress(ChronoRegError):
            stored, uids = read_series(folder, None)
            image |= uids if flipped_axes(stored.grid, Grid(**image["grid"])) == () else {}


def _restore_image(image: dict[str, Any], node: Any, placing: Placing, path: Path) -> None:
    """`image` is its entry in a record, which then leads to the voxels."""
    series = Exports(path.parent, placing).scan(node, path.stem) if "series_uid" in image else path
    if not (series.is_dir() and read_series(series, None)[0].grid == Grid(**image["grid"])):
        volume, grid = volume_from_node(node, placing), image["grid"]
        write_volume(on_lattice(volume, Grid(**grid)) or volume, series := path)
        image.clear()
        image["grid"] = grid
    image["image"] = str(series)

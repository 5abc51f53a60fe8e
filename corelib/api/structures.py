"""Reading and writing structures, and taking them in whatever form they are given."""

from __future__ import annotations

import logging
import os
from pathlib import Path

from corelib.api.images import about, modality_of
from corelib.api.origins import ImageRecord, image_record, origin_of, remember
from corelib.api.wording import in_python_words
from corelib.errors import ChronoRegError
from corelib.files import AnyPath, checked_path, reading
from corelib.geometry import Grid
from corelib.geometry.grid import grid_record
from corelib.geometry.structure_set import Structures, adopt_structures, members_of
from corelib.geometry.structures import from_labels
from corelib.geometry.volume import GridLike, ImageLike, volume_from
from corelib.settings.checking import checked

StructuresLike = Structures | ImageLike
"""An image is a label map. A path may also be that of an RTSTRUCT or a segmentation."""

_log = logging.getLogger(__name__)


@checked
def read_structures(path: AnyPath, image: GridLike | None = None, *, any_series: bool = False) -> Structures:
    """Read an RTSTRUCT, a Slicer segmentation or a label map.

    `image` is what they were drawn on, which an RTSTRUCT needs. One whose UIDs name another series is refused, unless
    `any_series` says that it holds for this one too.

        structures = corelib.read_structures("rtss.dcm", "planning_ct")
    """
    with in_python_words():
        return read_on(checked_path(path), None if image is None else record_from(image), "the image", any_series)


@checked
def write_structures(structures: StructuresLike, path: AnyPath, image: GridLike | None = None) -> None:
    """Write an RTSTRUCT (.dcm), a Slicer segmentation (.seg.nrrd) or, if none overlap, a label map.

    An RTSTRUCT refers to a DICOM series: the one that they were read on or propagated to, or `image`.

        corelib.write_structures(corelib.Structures({"GTV": mask}), "rtss.dcm", "planning_ct")
    """
    from corelib.io import structures as stored

    given = None if image is None else record_from(image)
    taken = structures_from(structures, "structures", given, "the image")
    origin, record = origin_of(taken), given or image_record(taken, taken.grid)
    if (target := checked_path(path)).suffix.lower() == ".dcm":
        require_series(record, target)
    elif pointed := [repr(one.name) for one in members_of(taken) if one.points_mm is not None]:
        _log.warning("The points of %s are left out: only an RTSTRUCT can hold them.", ", ".join(pointed))
    kept = stored.StoredStructures(members_of(taken), origin.header)
    stored.write_structures(kept, Grid(**record["grid"]), record, target, origin.verdict)


def require_series(image: ImageRecord, path: Path) -> None:
    if not image.get("series_uid"):
        raise ChronoRegError(
            f"{path}: DICOM must refer to the series that this lies on.", "Give that series' folder as image."
        )


def record_from(image: GridLike) -> ImageRecord:
    if isinstance(image, Grid):
        return {"grid": grid_record(image)}
    volume = volume_from(image, "image")
    return image_record(volume, volume.grid)


def structures_from(given: StructuresLike, name: str, image: ImageRecord | None, role: str) -> Structures:
    """`image` is what they must lie on, and `role` its name in messages."""
    if isinstance(given, str | os.PathLike):
        return read_on(checked_path(given), image, role, any_series=False)
    if isinstance(given, Structures):
        with about(name):
            require_on(given, image or {}, role, "Give that one's own.")
        return given
    labels = volume_from(given, name)
    with about(name):
        return adopt_structures(list(from_labels(labels)), labels.grid)


def require_on(thing: object, image: ImageRecord, role: str, remedy: str) -> None:
    """Where both are known as DICOM series."""
    if (own := origin_of(thing).image).get("series_uid") and image.get("series_uid"):
        from corelib.io.dicom.objects import References

        uids = filter(None, [own["frame_uid"]]), [own["series_uid"]], own.get("instance_uids", ())
        References(*map(frozenset, uids)).require_on(image, role, remedy)


def read_on(path: Path, image: ImageRecord | None, role: str, any_series: bool, remedy: str = "") -> Structures:
    from corelib.io import structures as stored

    image = image or {"grid": grid_record(own_grid(path))}
    found = stored.read_structures(path, image, role, remedy=None if any_series else remedy or stored.ANY_SERIES)
    structures = adopt_structures(found.structures, Grid(**image["grid"]))
    # With any_series, its file says otherwise than the user.
    remember(structures, image=image, header=found.dataset, path=None if any_series else path)
    return structures


def holds_structures(path: Path) -> bool:
    """Other than as a label map."""
    from corelib.io.structures import is_segmentation

    with reading(path):
        has_segments = is_segmentation(path)
    return has_segments or modality_of(path) == "RTSTRUCT"


def own_grid(path: Path) -> Grid:
    from corelib.io.images.itk_images import read_itk

    if modality_of(path):
        raise ChronoRegError(
            f"{path}: An RTSTRUCT needs the image that it was drawn on.", "Pass corelib.read_structures(path, image)."
        )
    if not holds_structures(path):
        return volume_from(path, "path").grid
    with reading(path):
        return read_itk(path)[1]

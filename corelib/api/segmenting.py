"""Segmenting an image with atlases."""

from __future__ import annotations

import os
import shutil
import weakref
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from corelib.api.commands import check_keywords, run, with_options_of
from corelib.api.results import Segmentation, result_in
from corelib.api.staging import Copies, result_folder
from corelib.api.structures import StructuresLike
from corelib.errors import ChronoRegError
from corelib.files import AnyPath, checked_path
from corelib.geometry.volume import ImageLike
from corelib.preprocessing.cohort import CohortRow, loaded
from corelib.progress import Progress
from corelib.settings.checking import check, checked


@with_options_of("segment")
@checked
def segment(
    image: ImageLike,
    atlases: AnyPath | Iterable[CohortRow | Sequence[Any]],
    out: AnyPath | None = None,
    *,
    label_names: AnyPath | Mapping[int, str] | None = None,
    progress: Progress | None = None,
    **options: Any,
) -> Segmentation:
    """Register several atlases to an image, and fuse their labels.

    `atlases` is a table with the columns image and label, or a list of (image, labels) or of `CohortRow`. What is given
    in memory is kept in `out`/inputs. Without `out`, the files last as long as the result does.

        result = corelib.segment("patient.nii.gz", "atlases.csv", "segmented")
    """
    check_keywords("segment", options)
    with result_folder(out) as (folder, copies):
        path, series = copies.scan(image, "image")
        if isinstance(label_names, Mapping):
            rows = [{"label": int(label), "name": name} for label, name in label_names.items()]
            label_names = copies.table(rows, "label_names") if rows else None
        given = {"image": path, "series": series, "atlases": _table(atlases, copies), "label_names": label_names}
        run("segment", copies, progress, given | {"out": folder} | {k: v for k, v in options.items() if v is not None})
    result = result_in(folder)
    assert isinstance(result, Segmentation)
    if out is None:
        weakref.finalize(result, shutil.rmtree, folder, ignore_errors=True)
    return result


def _table(atlases: Any, copies: Copies) -> Path:
    if isinstance(atlases, str | os.PathLike):
        return checked_path(atlases)
    rows = []
    for number, atlas in enumerate(atlases):
        check(name := f"atlases[{number}]", atlas, CohortRow | Sequence[Any])
        row: dict[str, Any] = {"subject": name}
        if isinstance(atlas, CohortRow):
            row = {"subject": atlas.subject, "split": atlas.split}
            atlas = [loaded(own) if callable(own) else own for own in (atlas.image, atlas.label)]
        if len(atlas) != 2:
            raise ChronoRegError(f"{name} must be an image and its labels.")
        image, labels = atlas
        check(f"{name} image", image, ImageLike)
        check(f"{name} labels", labels, StructuresLike | None)
        label = None if labels is None else copies.file(labels, f"{name} labels")
        rows.append(row | {"image": copies.file(image, f"{name} image"), "label": label})
    if not rows:
        raise ChronoRegError("atlases is empty.", "Give an image and its labels for each.")
    return copies.table(rows, "atlases")

"""Segment an image with a table of atlases, and write the result folder."""

import time
from functools import partial
from pathlib import Path

from corelib.atlases.segmenting import Part, segmented
from corelib.files import DRAFT_PREFIX, naming, staging
from corelib.geometry.grid import grid_record
from corelib.io.atlases import read_atlases, read_label_names
from corelib.io.images.volumes import read_volume_and_uids
from corelib.io.shelf import Shelf
from corelib.outputs.segmentation import atlas_row, structure_rows, write_segmentation
from corelib.outputs.signing import sign_off
from corelib.outputs.visits.findings import unit_of
from corelib.preprocessing.intensities import intensity_window
from corelib.progress import Progress, portion, silent
from corelib.registration.methods import method_of
from corelib.reports.segmentation import segmentation_report
from corelib.results.folder import ResultFolder
from corelib.results.records import SegmentationRecord
from corelib.results.records.segmentations import LEFT_OUT, PASSED_OVER
from corelib.results.warning_log import collecting_warnings
from corelib.settings.segmentation import AtlasInputs, SegmentSettings

_UNLABELLED = Part(PASSED_OVER, "The table names no labels.")


def segment_files(
    inputs: AtlasInputs, settings: SegmentSettings, out: Path, *, overwrite: bool = False, progress: Progress = silent
) -> SegmentationRecord:
    folder, rows = ResultFolder(out, SegmentationRecord, overwrite=overwrite), read_atlases(inputs)
    names = read_label_names(inputs.label_names) if inputs.label_names else {}
    given = {name: path.absolute() for name in ("atlases", "label_names") if (path := getattr(inputs, name))}
    paths = [inputs.image, *given.values(), *(path for row in rows for path in row.paths)]
    with folder.claimed(paths), collecting_warnings() as warnings:
        progress(0, "Reading")
        method = method_of(settings.registration())
        with method.getting_ready():
            image, uids = read_volume_and_uids(inputs.image, inputs.series, None)
        with naming(inputs.image, "read"):
            intensity_window(image, "given")
        scan = {"image": str(inputs.image.absolute()), "grid": grid_record(image.grid), **uids}
        loaders = {row.subject: partial(row.load, names, inputs.any_series) for row in rows if row.label}
        began = time.perf_counter()
        with staging(folder.path, DRAFT_PREFIX) as aside:
            result = segmented(image, loaders, method, settings.fusion, Shelf(aside), portion(progress, 0.02, 0.92))
        parts = dict(zip(loaders, result.parts, strict=True))
        record = SegmentationRecord(
            verdict=result.verdict,
            inputs={"image": scan, **{name: str(path) for name, path in given.items()}},
            settings=vars(settings)
            | {"model": settings.model and str(Path(settings.model).absolute()), "params": method.params}
            | {"split": inputs.split, "any_series": inputs.any_series, **vars(inputs.columns)},
            device=method.device,
            warnings=warnings,
            seconds={"segment": time.perf_counter() - began},
            unit=unit_of(image.grid),
            failed=sum(own.status == LEFT_OUT for own in result.parts),
            structures=structure_rows(result.structures, image.grid),
            atlases=[atlas_row(row, parts.get(row.subject, _UNLABELLED)) for row in rows],
        )
        with folder.drafting() as draft:
            progress(0.92, "Writing")
            write_segmentation(result, record, draft)
            signed = sign_off({"Image": scan}, show_patient=settings.show_patient)
            record = folder.finish(record, segmentation_report(record, result, image, signed))
            progress(1, "Finished")
    return record

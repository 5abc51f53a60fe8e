"""The images and the structures that a 4D study's result has beside its registrations."""

import logging
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from corelib.geometry import Grid, Volume
from corelib.geometry.structures import Structure
from corelib.geometry.volume import adopt_volume
from corelib.io import write_volume
from corelib.io.dicom import objects
from corelib.io.dicom.objects import ImageRecord
from corelib.io.dicom.writing import MODALITIES, free_series_number, write_derived_series
from corelib.io.pairs import LoadedImage
from corelib.io.structures import StoredStructures, write_structures
from corelib.io.tables.delimited import write_rows
from corelib.quality.structures import cut_off
from corelib.radiotherapy.breathing import Track
from corelib.radiotherapy.mid_position import BreathImages
from corelib.results import names
from corelib.results.verdict import Verdict

_log = logging.getLogger(__name__)


def write_images(
    folder: Path, images: BreathImages, reference: LoadedImage, phases: Sequence[ImageRecord], verdict: Verdict | None
) -> Mapping[str, ImageRecord]:
    """Each image's record by its file's name. It has UIDs where the image is also a series."""
    source, first_number, records = reference.record, free_series_number(phases), {}
    is_series = objects.is_referable(source) and source["modality"] in MODALITIES
    if "series_uid" in source and not is_series:
        _log.warning("The mid-position, average and MIP are only NRRD: DICOM needs a CT or MR study with its UIDs.")
    kinds = {
        names.MID_POSITION_FILE: (images.mid_position, "mid-position", verdict),
        # These two owe nothing to the fields.
        names.AVERAGE_FILE: (images.average, "average", None),
        names.MIP_FILE: (images.maximum, "MIP", None),
    }
    for number, (name, (image, kind, own_verdict)) in enumerate(kinds.items(), first_number):
        if source.get("modality") == "CT" or reference.volume.array.dtype == np.int16:
            image = _whole(image)
        write_volume(image, folder / name, verdict=own_verdict)
        records[name] = {"grid": source["grid"]}
        if is_series:
            place, description = folder / names.SERIES_FOLDERS[name], f"ChronoReg {kind} of {len(phases)} phases"
            records[name] |= write_derived_series(image, source, place, description, number, own_verdict)
    return records


def _whole(image: Volume) -> Volume:
    """Planning systems expect whole Hounsfield units."""
    values = image.array.round()
    return adopt_volume(
        values.astype(np.int16) if -(2**15) <= values.min() <= values.max() < 2**15 else values, image.grid
    )


@dataclass(frozen=True)
class StudyStructures:
    """Those that the user gave in the file `source`, and a track for each that is not empty."""

    source: Path
    stored: StoredStructures
    tracks: Sequence[Track]

    def write_on(
        self,
        image: ImageRecord,
        moved: Sequence[Structure],
        paths: tuple[Path, Path],
        label: str,
        verdict: Verdict | None,
    ) -> None:
        """As a segmentation and, on a series, as a structure set: `paths` has both."""
        stored = replace(self.stored, structures=list(moved), label=label)
        for path in paths[: 1 + objects.is_referable(image)]:
            write_structures(stored, Grid(**image["grid"]), image, path, verdict)

    def write_motion(
        self, folder: Path, reference: ImageRecord, images: Mapping[str, ImageRecord], verdict: Verdict | None
    ) -> None:
        summaries = [track.summary() for track in self.tracks]
        rows = [{name: value for name, value in row.items() if not isinstance(value, list)} for row in summaries]
        write_rows(folder / names.MOTION_FILE, rows)
        for concern in filter(None, (cut_off(track.structure.name, track.beyond) for track in self.tracks)):
            _log.warning("In some phase, %s", concern)
        if not (solid := [track for track in self.tracks if track.structure.coverage]):
            return
        # As they were given: on the reference's voxels, small ones would change their dose or vanish.
        if self.stored.grid:
            write_structures(self.stored, self.stored.grid, reference, folder / names.STRUCTURES_FILE)
        else:
            shutil.copyfile(self.source, folder / names.STRUCTURES_DICOM_FILE)
        margins = [grown for track in solid for grown in track.grown_itvs]
        itvs = replace(self.stored, structures=[track.itv for track in solid], margins=margins, label="ITVs")
        grid, average = Grid(**reference["grid"]), images[names.AVERAGE_FILE]
        write_structures(itvs, grid, reference, folder / names.ITV_FILE, verdict)
        if objects.is_referable(reference):
            write_structures(itvs, grid, reference, folder / names.ITV_DICOM_FILE, verdict)
        if objects.is_referable(average):
            on_average = replace(itvs, label="ITVs on average")
            write_structures(on_average, grid, average, folder / names.ITV_ON_AVERAGE_FILE, verdict)

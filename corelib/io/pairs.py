"""Loading the files of a pair."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from corelib.errors import ChronoRegError
from corelib.files import naming
from corelib.geometry import DisplacementField, Grid, Landmarks, Volume
from corelib.geometry.arrays import Doubles
from corelib.geometry.grid import grid_record
from corelib.geometry.structures import Structure
from corelib.io import read_landmarks, read_volume
from corelib.io.images.volumes import read_volume_and_uids
from corelib.io.transforms.fields import OTHER_PATIENT_WARNING
from corelib.preprocessing.intensities import intensity_window, mask_on
from corelib.quality.landmark_error import LandmarkPairs, pair_landmarks
from corelib.quality.structures import paired
from corelib.registration.guiding.guides import Guides, guides_of
from corelib.registration.guiding.scoring import without_guiding
from corelib.registration.pair import ImagePair
from corelib.registration.sliding_region import sliding_region_of
from corelib.results.measures import Guiding
from corelib.results.names import FIELD_FILE, RESULT_FILE
from corelib.results.records import RegistrationRecord, read_result
from corelib.settings.inputs import ImageFiles, PairInputs
from corelib.settings.registration import RegistrationSettings

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class LoadedImage:
    """`mask` is binary and on the volume's grid, unlike `stored_mask`. `record` is for result.json."""

    volume: Volume
    mask: Volume | None
    stored_mask: Volume | None
    record: dict[str, Any]


@dataclass(frozen=True)
class LoadedPair:
    fixed: LoadedImage
    moving: LoadedImage
    different_patients: bool
    landmarks: LandmarkPairs | None = None
    landmark_coordinates: str | None = None
    structures: Sequence[tuple[Structure | None, Structure | None]] = ()
    start: Doubles | DisplacementField | None = None
    guides: Guides | None = None
    earlier_guides: Guiding | None = None
    """Those of the results that this one is made from."""
    sliding_region: Volume | None = None

    @cached_property
    def images(self) -> ImagePair:
        fixed, moving = self.fixed, self.moving
        given = self.landmarks, self.structures, self.start, self.guides, self.sliding_region
        pair = ImagePair(fixed.volume, moving.volume, fixed.mask, moving.mask, *given)
        return without_guiding(pair, self.earlier_guides)


def joins_patients(fixed: LoadedImage, moving: LoadedImage, *, known: bool = False) -> bool:
    """It warns if so."""
    if not known and "series_uid" in fixed.record and "series_uid" in moving.record:
        from corelib.io.dicom.objects import are_different_patients

        known = are_different_patients(fixed.record, moving.record)
    if known:
        _log.warning(OTHER_PATIENT_WARNING)
    return known


def load_pair(inputs: PairInputs, settings: RegistrationSettings) -> LoadedPair:
    """With the start and the guides that the settings name."""
    raw_grid, coordinates = None, inputs.landmark_coordinates
    if inputs.raw_size and inputs.raw_spacing:
        raw_grid = Grid(shape=inputs.raw_size[::-1], spacing_mm=inputs.raw_spacing)
    fixed, moving = (_load_image(inputs.fixed, "fixed", raw_grid), _load_image(inputs.moving, "moving", raw_grid))
    sides = (inputs.fixed, fixed, "fixed"), (inputs.moving, moving, "moving")

    def points(kind: str) -> list[Landmarks | None]:
        paths = [(getattr(files, kind), image.volume.grid) for files, image, _ in sides]
        return [path and read_landmarks(path, grid=grid, coordinates=coordinates) for path, grid in paths]

    def structures(kind: str) -> list[list[Structure]]:
        return [_structures(getattr(files, kind), image, role) for files, image, role in sides]

    scoring = paired(*structures("structures"))
    different = joins_patients(fixed, moving, known=inputs.different_patients)
    (first, second), landmarks, start = points("landmarks"), None, None
    if first is not None and second is not None:
        try:
            landmarks = pair_landmarks(first, second, fixed.volume.grid, moving.volume.grid)
        except ChronoRegError as error:
            raise error.about(f"{inputs.fixed.landmarks} and {inputs.moving.landmarks}") from error
    if isinstance(settings.init, Path):
        # It imports pydicom, which is slow.
        from corelib.io.transforms.starts import read_start

        start = read_start(settings.init, fixed.record, moving.record)
    guides = guides_of(points("guides"), structures("guide_structures"), settings)
    earlier_guides = earlier.guides if (earlier := result_at(settings.init)) else None
    region = sliding_region_of(_structures(inputs.sliding_region, fixed, "fixed"), fixed.volume.grid, settings)
    if inputs.sliding_region:
        fixed.record["sliding_region"] = str(inputs.sliding_region.absolute())
    return LoadedPair(fixed, moving, different, landmarks, coordinates, scoring, start, guides, earlier_guides, region)


def result_at(source: object) -> RegistrationRecord | None:
    """Of a result folder, or of the one whose field this is."""
    folder = source.parent if isinstance(source, Path) and source.name == FIELD_FILE else source
    record = read_result(folder) if isinstance(folder, Path) and (folder / RESULT_FILE).is_file() else None
    return record if isinstance(record, RegistrationRecord) else None


def _structures(path: Path | None, image: LoadedImage, role: str) -> list[Structure]:
    if not path:
        return []
    # It imports pydicom, which is slow.
    from corelib.io.structures import read_structures

    return read_structures(path, image.record, f"the {role} image").structures


def _load_image(files: ImageFiles, role: str, raw_grid: Grid | None) -> LoadedImage:
    """Blank images and stray masks are refused here, where the message can name the file."""
    volume, uids = read_volume_and_uids(files.image, files.series, raw_grid)
    with naming(files.image, "read"):
        intensity_window(volume, role)
    mask = stored = None
    if files.mask:
        stored = read_volume(files.mask, raw_grid=raw_grid)
        with naming(files.mask, "read"):
            mask = Volume(mask_on(volume.grid, stored, role).reshape(volume.grid.shape) > 0, volume.grid)
    paths = {
        name: getattr(files, name) and str(getattr(files, name).absolute())
        for name in ("image", "mask", "landmarks", "structures", "guides", "guide_structures")
    }
    return LoadedImage(volume, mask, stored, {**paths, "grid": grid_record(volume.grid), **(files.label or {}), **uids})

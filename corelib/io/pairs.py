"""Loading the files of a pair."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from corelib.errors import ChronoRegError
from corelib.files import naming
from corelib.geometry import Grid, Volume
from corelib.geometry.grid import grid_record
from corelib.geometry.structures import Structure
from corelib.io import read_landmarks, read_volume
from corelib.io.images.volumes import read_volume_and_uids
from corelib.io.transforms.fields import OTHER_PATIENT_WARNING
from corelib.preprocessing.intensities import intensity_window, mask_on
from corelib.quality.landmark_error import LandmarkPairs, pair_landmarks
from corelib.quality.structures import paired
from corelib.registration.pair import ImagePair
from corelib.settings.inputs import ImageFiles, PairInputs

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

    @property
    def images(self) -> ImagePair:
        fixed, moving = self.fixed, self.moving
        return ImagePair(fixed.volume, moving.volume, fixed.mask, moving.mask, self.landmarks, self.structures)


def joins_patients(fixed: LoadedImage, moving: LoadedImage, *, known: bool = False) -> bool:
    """It warns if so."""
    if not known and "series_uid" in fixed.record and "series_uid" in moving.record:
        from corelib.io.dicom.objects import are_different_patients

        known = are_different_patients(fixed.record, moving.record)
    if known:
        _log.warning(OTHER_PATIENT_WARNING)
    return known


def load_pair(inputs: PairInputs) -> LoadedPair:
    raw_grid = None
    if inputs.raw_size and inputs.raw_spacing:
        raw_grid = Grid(shape=inputs.raw_size[::-1], spacing_mm=inputs.raw_spacing)
    fixed, moving = (_load_image(inputs.fixed, "fixed", raw_grid), _load_image(inputs.moving, "moving", raw_grid))
    structures = paired(_structures(inputs.fixed, fixed, "fixed"), _structures(inputs.moving, moving, "moving"))
    different = joins_patients(fixed, moving, known=inputs.different_patients)
    if not (inputs.fixed.landmarks and inputs.moving.landmarks):
        return LoadedPair(fixed, moving, different, None, inputs.landmark_coordinates, structures)
    fixed_points, moving_points = (
        read_landmarks(path, grid=image.volume.grid, coordinates=inputs.landmark_coordinates)
        for path, image in ((inputs.fixed.landmarks, fixed), (inputs.moving.landmarks, moving))
    )
    try:
        landmarks = pair_landmarks(fixed_points, moving_points, fixed.volume.grid, moving.volume.grid)
    except ChronoRegError as error:
        raise error.about(f"{inputs.fixed.landmarks} and {inputs.moving.landmarks}") from error
    return LoadedPair(fixed, moving, different, landmarks, inputs.landmark_coordinates, structures)


def _structures(files: ImageFiles, image: LoadedImage, role: str) -> list[Structure]:
    if not files.structures:
        return []
    # It imports pydicom, which is slow.
    from corelib.io.structures import read_structures

    return read_structures(files.structures, image.record, f"the {role} image").structures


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
        for name in ("image", "mask", "landmarks", "structures")
    }
    return LoadedImage(volume, mask, stored, {**paths, "grid": grid_record(volume.grid), **uids})

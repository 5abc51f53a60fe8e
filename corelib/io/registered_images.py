"""Reading again the images that a result was made from."""

import logging
from contextlib import suppress
from pathlib import Path

import numpy as np

from corelib.errors import ChronoRegError
from corelib.files import reading
from corelib.geometry import Grid, Volume
from corelib.geometry.volume import adopt_volume, lowest_value
from corelib.io import read_volume
from corelib.io.dicom.objects import ImageRecord
from corelib.io.dicom.reading import read_slices
from corelib.io.dicom.slices import scanned
from corelib.io.phases import find_phases
from corelib.io.stored_registration import StoredRegistration
from corelib.results.names import WARPED_FILE

_log = logging.getLogger(__name__)


def image_of(record: ImageRecord) -> Volume | None:
    """None where it is gone, or another with another grid or other UIDs has taken its place."""
    grid, volume = Grid(**record["grid"]), None
    with suppress(ChronoRegError, IndexError), reading(record["image"]) as path:
        if uids := set(record.get("instance_uids", ())):
            frames, series = record.get("frame_numbers"), scanned(path).series.get(record["series_uid"], [])
            own = [one for one in series if one.text("SOPInstanceUID") in uids]
            own = [one for one in own if not frames or (one.frame or 0) + 1 in frames]
            volume = read_slices(own)[0] if own else None
        elif "frame" in record:
            volume = find_phases(path)[record["frame"]].load()[0]
        else:
            volume = read_volume(path, raw_grid=grid)
    return volume if volume and volume.grid == grid else None


def source_image(folder: Path, registration: StoredRegistration) -> Volume:
    """The image that is mapped from. The result's `folder` holds the moving one too, though warped."""
    image, field = image_of(registration.source), registration.field
    if registration.inverse:
        if image is None:
            raise ChronoRegError(f"{registration.source['image']}: The fixed image is no longer there.", "Put it back.")
        return image
    warped = adopt_volume(read_volume(folder / WARPED_FILE).array, field.grid)
    if image:
        again = field.warp(image, outside=lowest_value(image), labels=False)
        if np.isclose(again.array, warped.array, rtol=1e-3, atol=0.5, equal_nan=True).mean() > 0.99:
            return image
    _log.warning("A registered image has moved or changed, so its warped copy stands in, which is a little blurred.")
    return field.inverse(Grid(**registration.source["grid"])).warp(warped, labels=False)

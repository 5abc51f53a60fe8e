"""The report of a segmentation by atlases."""

from dataclasses import replace

from corelib.atlases.segmenting import Segmented
from corelib.geometry import Volume
from corelib.geometry.grid import grid_in_3d
from corelib.geometry.volume import adopt_volume
from corelib.reports.pages import page
from corelib.reports.sign_off import SignOff
from corelib.reports.targets import nearest_centre
from corelib.reports.viewer import viewer_at
from corelib.results.records import SegmentationRecord, segmentations, tracks


def segmentation_report(record: SegmentationRecord, result: Segmented, image: Volume, sign_off: SignOff) -> str:
    found = sorted((own for own in result.structures if own.size), key=lambda own: own.agreement or 0)
    structures, whole = [own.structure for own in result.structures if own.size], result.labels.grid
    # The slices meet in the structure that is least sure.
    centre = nearest_centre([own.structure for own in found[:1]], grid := grid_in_3d(whole), grid.centre_mm)
    percents, images = adopt_volume(100 * result.disagreement.array, whole), [("Image", image)]
    return page(
        "segmentation.html",
        result=record,
        contours=viewer_at(centre, images, structures, (), None),
        disagreement=viewer_at(replace(centre, structure=None), images, (), (), ("Disagreement, %", percents)),
        colours={
            own.structure.number: [round(255 * part) for part in own.structure.colour] for own in result.structures
        },
        words=tracks,
        kinds=segmentations,
        sign_off=sign_off,
    )

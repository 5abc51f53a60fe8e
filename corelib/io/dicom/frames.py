"""An enhanced multi-frame image as the headers of single slices."""

from collections.abc import Iterator

from pydicom import Dataset

GROUPS = ("SharedFunctionalGroupsSequence", "PerFrameFunctionalGroupsSequence")
# By functional group: a frame's tag, and the one that a single slice has for it.
_TAGS = {
    "PlanePositionSequence": {"ImagePositionPatient": "ImagePositionPatient"},
    "PlaneOrientationSequence": {"ImageOrientationPatient": "ImageOrientationPatient"},
    "PixelMeasuresSequence": {"PixelSpacing": "PixelSpacing"},
    "PixelValueTransformationSequence": {"RescaleSlope": "RescaleSlope", "RescaleIntercept": "RescaleIntercept"},
    "FrameContentSequence": {"TemporalPositionIndex": "TemporalPositionIdentifier"},
    "RespiratorySynchronizationSequence": {
        "NominalPercentageOfRespiratoryPhase": "NominalPercentageOfRespiratoryPhase"
    },
}


def frame_headers(header: Dataset) -> Iterator[Dataset]:
    """A frame's own group counts before the shared one."""
    shared, frames = (list(header.get(name) or ()) for name in GROUPS)
    common = [element for element in header if element.keyword not in (*GROUPS, "NumberOfFrames")]
    for frame in frames:
        merged = Dataset()
        for element in common:
            merged.add_new(element.tag, element.VR, element.value)
        for groups in (*shared, frame):
            for group, tags in _TAGS.items():
                for values in list(groups.get(group) or ())[:1]:
                    for tag in filter(values.__contains__, tags):
                        setattr(merged, tags[tag], values.get(tag))
        yield merged

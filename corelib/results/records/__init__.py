"""The content of result.json: one type for each kind of result, with its files and its summary."""

from corelib.results.records.base import FORMAT_VERSION, Block, Record, read_result, record_of
from corelib.results.records.course import CourseRecord
from corelib.results.records.registrations import (
    BatchRecord,
    CompositionRecord,
    ImportRecord,
    LungsRecord,
    RegistrationRecord,
    TuningRecord,
)
from corelib.results.records.segmentations import SegmentationRecord
from corelib.results.records.studies import DoseRecord, PhasesRecord
from corelib.results.records.tracks import CohortRecord, TrackRecord
from corelib.results.records.trainings import ComparisonRecord, NetworkRecord, PairnetRecord, TrainingRecord

__all__ = [
    "FORMAT_VERSION",
    "BatchRecord",
    "Block",
    "CohortRecord",
    "ComparisonRecord",
    "CompositionRecord",
    "CourseRecord",
    "DoseRecord",
    "ImportRecord",
    "LungsRecord",
    "NetworkRecord",
    "PairnetRecord",
    "PhasesRecord",
    "Record",
    "RegistrationRecord",
    "SegmentationRecord",
    "TrackRecord",
    "TrainingRecord",
    "TuningRecord",
    "read_result",
    "record_of",
]

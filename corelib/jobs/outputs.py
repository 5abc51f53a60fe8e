"""The files that each task writes."""

from collections.abc import Sequence

from corelib.io.transforms.fields import FIELD_FILE, LUNGS_TASK
from corelib.records import REPORT_FILE, RESULT_FILE
from corelib.settings.tuning import LUNGS

WARPED_FILE = "warped.nrrd"
JACOBIAN_FILE = "jacobian.nrrd"
PARAMS_FILE = "params.json"
ERRORS_FILE = "landmark_errors.csv"
TRIALS_FILE = "trials.csv"
LUNG_FILE = "lung.nrrd"
SCORES_FILE = "scores.csv"
PHASES_FILE = "phases.csv"
VENTILATION_FILE = "ventilation.nrrd"
MOTION_FILE = "motion.csv"
STRUCTURES_FILE = "structures.seg.nrrd"
STRUCTURES_DICOM_FILE = "structures.dcm"
ENVELOPES_FILE = "envelopes.seg.nrrd"
ENVELOPES_DICOM_FILE = "envelopes.dcm"
DOSE_FILE = "accumulated.nrrd"
DOSE_DICOM_FILE = "accumulated.dcm"
DOSE_TABLE_FILE = "structure_doses.csv"
DVH_FILE = "dvh.csv"

_REGISTRATION = (FIELD_FILE, WARPED_FILE, JACOBIAN_FILE, PARAMS_FILE, ERRORS_FILE, REPORT_FILE, RESULT_FILE)
_TUNING = (FIELD_FILE, TRIALS_FILE, *_REGISTRATION[1:])
_ONE_LUNG = (FIELD_FILE, LUNG_FILE, *_TUNING[1:])

OUTPUTS = {
    "register": _REGISTRATION,
    "tune": _TUNING,
    LUNGS_TASK: (*(f"{lung}/{name}" for lung in LUNGS for name in _ONE_LUNG), REPORT_FILE, RESULT_FILE),
    "import": _REGISTRATION,
    "phases": (
        PHASES_FILE,
        VENTILATION_FILE,
        MOTION_FILE,
        STRUCTURES_FILE,
        STRUCTURES_DICOM_FILE,
        ENVELOPES_FILE,
        ENVELOPES_DICOM_FILE,
        REPORT_FILE,
        RESULT_FILE,
    ),
    "accumulate": (DOSE_FILE, DOSE_DICOM_FILE, DOSE_TABLE_FILE, DVH_FILE, REPORT_FILE, RESULT_FILE),
    "compare": (SCORES_FILE, "change_#.nrrd", REPORT_FILE, RESULT_FILE),
}
"""By the `task` of result.json, which comes last. A field comes first. # stands for any number."""


def outputs_of(task: str, folders: Sequence[str]) -> tuple[str, ...]:
    """With a registration in each of `folders`."""
    return (*(f"{folder}/{name}" for folder in folders for name in _REGISTRATION), *OUTPUTS.get(task, ()))


def change_file(number: int) -> str:
    return f"change_{number}.nrrd"

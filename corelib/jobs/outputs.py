"""The files that each task writes."""

from corelib.io.fields import FIELD_FILE, LUNGS_TASK
from corelib.records import REPORT_FILE, RESULT_FILE
from corelib.settings.tuning import LUNGS

WARPED_FILE = "warped.nrrd"
JACOBIAN_FILE = "jacobian.nrrd"
PARAMS_FILE = "params.json"
ERRORS_FILE = "landmark_errors.csv"
TRIALS_FILE = "trials.csv"
LUNG_FILE = "lung.nrrd"
SCORES_FILE = "scores.csv"

_REGISTRATION = (FIELD_FILE, WARPED_FILE, JACOBIAN_FILE, PARAMS_FILE, ERRORS_FILE, REPORT_FILE, RESULT_FILE)
_TUNING = (FIELD_FILE, TRIALS_FILE, *_REGISTRATION[1:])
_ONE_LUNG = (FIELD_FILE, LUNG_FILE, *_TUNING[1:])

OUTPUTS = {
    "register": _REGISTRATION,
    "tune": _TUNING,
    LUNGS_TASK: (*(f"{lung}/{name}" for lung in LUNGS for name in _ONE_LUNG), REPORT_FILE, RESULT_FILE),
    "compare": (SCORES_FILE, "change_#.nrrd", REPORT_FILE, RESULT_FILE),
}
"""By the `task` of result.json, which comes last. A field comes first. # stands for any number."""


def change_file(number: int) -> str:
    return f"change_{number}.nrrd"

"""The names of the files in result folders."""

RESULT_FILE = "result.json"
"""It is written last, and marks a finished folder."""
REPORT_FILE = "report.html"
FIELD_FILE = "displacement.nrrd"
MATRIX_KEY = "chronoreg_initial_matrix"
"""In the header of a field of ours."""
WARPED_FILE = "warped.nrrd"
JACOBIAN_FILE = "jacobian.nrrd"
UNCERTAINTY_FILE = "uncertainty.nrrd"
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
ITV_FILE = "envelopes.seg.nrrd"
ITV_DICOM_FILE = "envelopes.dcm"
ITV_ON_AVERAGE_FILE = "average_envelopes.dcm"
MID_POSITION_FILE = "mid_position.nrrd"
AVERAGE_FILE = "average.nrrd"
MIP_FILE = "mip.nrrd"
SERIES_FOLDERS = {MID_POSITION_FILE: "mid_position.dicom", AVERAGE_FILE: "average.dicom", MIP_FILE: "mip.dicom"}
"""Each of a DICOM study's three images is also a series. No phase's name has such a dot."""
MID_STRUCTURES_FILE = "mid_position.seg.nrrd"
MID_STRUCTURES_DICOM_FILE = "mid_position_structures.dcm"
DOSE_FILE = "accumulated.nrrd"
DOSE_DICOM_FILE = "accumulated.dcm"
DENSITY_FILE = "density.nrrd"
DOSE_TABLE_FILE = "structure_doses.csv"
DVH_FILE = "dvh.csv"
EQD2_FILE = "eqd2.nrrd"
EQD2_DICOM_FILE = "eqd2.dcm"
EQD2_DVH_FILE = "eqd2_dvh.csv"
PLANNED_FILE = "planned.nrrd"
COVERAGE_FILE = "coverage.nrrd"
SUMS_FILE = "sums.npz"
VOLUMES_FILE = "structure_volumes.csv"
COURSE_FILE = "course.json"
FRACTIONS_FOLDER = "fractions"
FRACTION_FILE = "fraction.json"
COUCH_FILE = "couch.tfm"
SUMMARY_FILE = "summary.csv"
BATCH_FILE = "batch.json"
FINDINGS_FILE = "findings.csv"
VISITS_FILE = "visits.csv"
SUBJECTS_FILE = "subjects.json"
VISIT_MAPS = FIELD, GROWTH, ALIGNED, DIFFERENCE, FINDINGS = (
    "displacement",
    "growth",
    "aligned",
    "difference",
    "findings",
)
LABELS_FILE = "labels.nrrd"
DISAGREEMENT_FILE = "disagreement.nrrd"
ATLASES_FILE = "atlases.csv"
HISTORY_FILE = "history.csv"
TEST_FILE = "test_results.csv"
MODEL_FILE = "model.json"
WEIGHTS_FILE = "weights.safetensors"
CHECKPOINT_FILE = "checkpoint.safetensors"


def change_file(number: int) -> str:
    return f"change_{number}.nrrd"


def visit_file(kind: str, visit: int | str) -> str:
    """`kind` is one of `VISIT_MAPS`."""
    return f"{kind}_{visit}.nrrd"

"""Every task, declared once. The command's options, a worker's request and the panels' controls follow from this."""

from pathlib import Path

from corelib.results import records
from corelib.settings.comparison import ComparisonTraining, ComparisonUse, TumourCohort
from corelib.settings.course import CourseInputs, CourseSettings
from corelib.settings.declaring import REQUIRED, argument, declared, like, options_of, path, switch, text
from corelib.settings.demo import DemoSettings
from corelib.settings.inputs import CohortInputs, ImageFiles, PairInputs, VisitColumns
from corelib.settings.networks import NetworkTraining
from corelib.settings.quality import QualitySettings
from corelib.settings.radiotherapy import PHASE_INIT, AccumulationSettings, ApplySettings, PhaseSettings
from corelib.settings.registration import GUIDING_OPTIONS, INITS, LINEAR_OPTIONS, SLIDING_OPTIONS, RegistrationSettings
from corelib.settings.segmentation import AtlasInputs, SegmentSettings
from corelib.settings.task import Task
from corelib.settings.tracking import TrackSettings
from corelib.settings.tuning import TuningSettings
from corelib.settings.visits import CohortLayout, VisitFiles, VisitOptions

_FOLDER = {
    "out": path("The folder for the result.", "DIR", REQUIRED),
    "overwrite": switch("Replace a finished result."),
}
_MODEL_FOLDER = _FOLDER | {"out": path("The folder for the model.", "MODEL_DIR", REQUIRED)}
_REGISTERING = {"settings": RegistrationSettings, "quality": QualitySettings}
_PAIR = {
    "fixed": {"help": "The image that stays: a file or a DICOM folder.", "metavar": "FIXED"},
    "moving": {"help": "The image that is warped onto it.", "metavar": "MOVING"},
}
_GUIDES = tuple(f"{role}_{kind}" for role in _PAIR for kind in ("guides", "guide_structures"))
_RESULT = argument("The folder of one registration.", "RESULT_DIR")
_STRUCTURES = path("An RTSTRUCT, segmentation or label map of the reference phase.")
_COORDINATES = like(PairInputs, "landmark_coordinates")
_RESUMES = "\n\nAfter Ctrl-C, the same command resumes."

_TASKS = (
    Task(
        "demo",
        "Register a generated chest whose motion is known.",
        "demo:run_demo",
        records.RegistrationRecord,
        {
            **_FOLDER,
            **{name: like(DemoSettings, name) for name in options_of(DemoSettings)},
            "device": like(RegistrationSettings, "device"),
        },
        {"out": {"default": Path("chronoreg-demo")}},
        hastened=True,
    ),
    Task(
        "register",
        "Register MOVING to FIXED: deformable, rigid or affine.\n\nIt writes the DVF and a QA report.",
        "register:register_files",
        records.RegistrationRecord,
        {**_FOLDER, **_REGISTERING, "inputs": PairInputs},
        _PAIR,
        hastened=True,
    ),
    Task(
        "tune",
        f"Find this pair's parameters, and register with them.{_RESUMES}",
        "tune:tune_files",
        records.TuningRecord,
        {
            **_FOLDER,
            "tuning": TuningSettings,
            "separate_lungs": switch("Tune each lung by itself, from the fixed mask or an automatic one."),
            **_REGISTERING,
            "inputs": PairInputs,
        },
        _PAIR | {f"{role}_landmarks": {"help": "Points in that image, to tune on."} for role in _PAIR},
        without=("model", "refine", *LINEAR_OPTIONS, *GUIDING_OPTIONS, *SLIDING_OPTIONS, *_GUIDES),
        hastened=True,
    ),
    Task(
        "apply",
        "Propagate contours, or map an image, points or a dose.\n\nINPUT goes from the moving image to the fixed one.",
        "apply:apply_file",
        "{}",
        {
            "result": _RESULT,
            "source": argument("An image, labels, a segmentation, points, an RTSTRUCT or an RTDOSE.", "INPUT"),
            "out": path("Its ending gives the format; none, a DICOM series.", default=REQUIRED),
            "overwrite": switch("Replace that file."),
            "settings": ApplySettings,
            "series": like(ImageFiles, "series"),
            "landmark_coordinates": _COORDINATES,
        },
    ),
    Task(
        "phases",
        "Register a 4DCT's phases: motion, ITV and ventilation.",
        "phases:register_phases",
        records.PhasesRecord,
        {
            "study": argument("A folder of DICOM or of volumes, or a 4D file.", "INPUT"),
            **_FOLDER,
            "options": PhaseSettings,
            "structures": _STRUCTURES,
            **_REGISTERING,
        },
        {"init": {"default": PHASE_INIT, "metavar": "|".join(INITS), "help": "The initial alignment of each phase."}},
        without=("min_dice", "max_volume_percent", *LINEAR_OPTIONS, *GUIDING_OPTIONS, *SLIDING_OPTIONS),
    ),
    Task(
        "accumulate",
        "Accumulate the phases' doses, with DVHs and D95.",
        "accumulate:accumulate_files",
        records.DoseRecord,
        {
            "study": argument("The folder that chronoreg phases wrote.", "PHASES_DIR"),
            "doses": argument("A table of phase, dose and weight; or one RTDOSE or volume for all phases.", "DOSES"),
            **_FOLDER,
            "structures": _STRUCTURES,
            "settings": AccumulationSettings,
        },
    ),
    Task(
        "course",
        "Accumulate a course's fractions, with EQD2.\n\n"
        "The same command does only the fractions that are new. The exit code is 1 if one is left out.",
        "course:accumulate_course",
        records.CourseRecord,
        {"inputs": CourseInputs, **_FOLDER, "course": CourseSettings, **_REGISTERING},
        {
            "init": {"metavar": "|".join(INITS), "help": "The initial alignment of each daily scan."},
            "isocentre": {"help": options_of(CourseSettings)["isocentre"].help},
            "overwrite": {"help": "Do every fraction again."},
        },
        without=("min_dice", "max_volume_percent", "transform", "box", *GUIDING_OPTIONS, *SLIDING_OPTIONS),
    ),
    Task(
        "export",
        "Write a result's DVF or matrix for another program.",
        "export:export_field",
        "Field: {}",
        {
            "result": _RESULT,
            "out": path("It ends in .h5, .nii, .nii.gz, .nrrd, .mha or .dcm; a matrix also in .tfm.", default=REQUIRED),
            "overwrite": switch("Replace that file."),
            "inverse": switch("Write the inverse, on the moving image's grid."),
        },
    ),
    Task(
        "import",
        "QA of another program's DVF, as a result.",
        "importing:import_files",
        records.ImportRecord,
        {
            "field": argument("An ITK transform, a vector image or a DICOM registration.", "FIELD"),
            **_FOLDER,
            "then": declared(list[Path], (), "A transform that follows FIELD, as ANTs' affine its warp.", "FILE"),
            "data_term": like(RegistrationSettings, "data_term", "With cross-contrast, the match suits any contrasts."),
            "inputs": PairInputs,
            "quality": QualitySettings,
        },
        _PAIR | {"fixed_mask": {"help": "Assess where this image is positive."}},
        without=("moving_mask", "consistency", *SLIDING_OPTIONS, *_GUIDES),
    ),
    Task(
        "compose",
        "Chain two results: A with B, and B with C.\n\nThe new result registers A, fixed, with C.",
        "compose:compose_results",
        records.CompositionRecord,
        {
            "first": argument("The result whose fixed image stays.", "FIRST_DIR"),
            "second": argument("The result whose fixed image is the moving one of the first.", "SECOND_DIR"),
            **_FOLDER,
            "show_patient": like(QualitySettings, "show_patient"),
        },
    ),
    Task(
        "batch",
        "Register or tune each pair of a table.\n\n"
        "The same command does only what is missing. The exit code is 1 if a pair is not finished.",
        "batch:run_batch",
        records.BatchRecord,
        {
            "pairs": argument("A table with the columns fixed and moving.", "PAIRS"),
            **_FOLDER,
            "scheduler": text(None, "Run on this Dask cluster.", "ADDRESS"),
            "landmark_coordinates": _COORDINATES,
            **_REGISTERING,
            "tune": switch("Tune each pair."),
            "tuning": TuningSettings,
        },
        {"overwrite": {"help": "Do every pair again."}},
    ),
    Task(
        "train-registration",
        f"Train a network to register scans like COHORT's.{_RESUMES}",
        "train_registration:train_files",
        records.NetworkRecord,
        {**_MODEL_FOLDER, "settings": NetworkTraining, "inputs": CohortInputs},
    ),
    Task(
        "segment",
        "Segment IMAGE with several atlases.\n\n"
        "It registers each, fuses their labels, and gives volumes and a map of disagreement. "
        "The exit code is 1 if an atlas is left out.",
        "segment:segment_files",
        records.SegmentationRecord,
        {"inputs": AtlasInputs, **_FOLDER, "settings": SegmentSettings},
        {"label_column": {"help": "The column with each label map, segmentation or RTSTRUCT. By default label."}},
    ),
    Task(
        "track",
        "Measure a patient's change, with no training.\n\n"
        "It finds what is new, gone, grown or shrunk since the first image, and measures the structures at each visit. "
        "For a cohort, the same command does only what is missing, and the exit code is 1 if a subject failed.",
        "track:track_files",
        records.TrackRecord,
        {
            "files": VisitFiles,
            **_FOLDER,
            "options": VisitOptions,
            "settings": TrackSettings,
            "layout": CohortLayout,
            "scheduler": text(None, "Run a cohort on this Dask cluster.", "ADDRESS", in_panel=False),
        },
        hastened=True,
    ),
    Task(
        "train-comparison",
        f"Learn what changes over time in the images of COHORT.{_RESUMES}",
        "train_comparison:train_comparison_files",
        records.PairnetRecord,
        {
            "cohort": argument("A table of subjects, times and images.", "COHORT"),
            **_MODEL_FOLDER,
            "columns": VisitColumns,
            "settings": ComparisonTraining,
        },
    ),
    Task(
        "compare",
        "Score images against the first, and map the change.",
        "compare:compare_files",
        records.ComparisonRecord,
        {
            "model": argument("The folder that train-comparison wrote.", "MODEL_DIR"),
            "images": argument("Two or more images of one subject.", "IMAGE IMAGE..."),
            **_FOLDER,
            "settings": ComparisonUse,
        },
        {"images": {"kind": list[Path]}},
    ),
    Task(
        "generate-tumours",
        "Write a cohort of growing tumours of known size.",
        "generate_tumours:write_tumour_cohort",
        "Table: {}",
        {**_FOLDER, "images": path("Images to draw on, one for each subject.", "DIR"), "settings": TumourCohort},
    ),
)
TASKS = {task.name: task for task in _TASKS}

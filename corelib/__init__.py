"""ChronoReg's headless core: align medical images, accumulate dose, and measure change.

    import corelib

    result = corelib.register("exhale.nrrd", "inhale.nrrd")
    warped = result.field.warp("inhale.nrrd")

    study = corelib.phases("4dct", "study", structures="rtss.dcm")
    course = corelib.course("planning_ct", "fractions.csv", "course", structures="rtss.dcm")
    change = corelib.track(["2023.nii.gz", "2024.nii.gz"], "change")
    labels = corelib.segment("patient.nii.gz", "atlases.csv").labels

An image is a `Volume`, a path, or a SimpleITK or nibabel image. `as_volume` makes one of an array and its spacing.
"""

from typing import TYPE_CHECKING

from corelib.errors import ChronoRegError
from corelib.lazy import hand_down, lazy_names
from corelib.version import __version__

if TYPE_CHECKING:
    from corelib.alignment import RigidParameters
    from corelib.api.assessing import assess
    from corelib.api.doses import dvh, read_dose, write_dose
    from corelib.api.fields import compose, rigid_parameters
    from corelib.api.files import (
        read_cohort,
        read_field,
        read_image,
        read_landmarks,
        read_visits,
        write_field,
        write_landmarks,
        write_matrix,
        write_volume,
    )
    from corelib.api.images import as_volume, read_volume
    from corelib.api.propagating import export, propagate
    from corelib.api.radiotherapy import accumulate, course, phases
    from corelib.api.registering import register
    from corelib.api.results import (
        Accumulation,
        CohortTracking,
        Course,
        Result,
        Segmentation,
        Study,
        Tracking,
        VisitChange,
        read_result,
    )
    from corelib.api.segmenting import segment
    from corelib.api.structures import read_structures, write_structures
    from corelib.api.tracking import track
    from corelib.api.tuning import tune
    from corelib.geometry import DisplacementField, Grid, Landmarks, Volume
    from corelib.geometry.structure_set import Structures
    from corelib.preprocessing.cohort import CohortRow
    from corelib.radiotherapy.histograms import DVH
    from corelib.registration import Registration
    from corelib.registration.assessment import Assessment
    from corelib.registration.tuning import TunedError, Tuning, TuningTrial

__all__ = [
    "DVH",
    "Accumulation",
    "Assessment",
    "ChronoRegError",
    "CohortRow",
    "CohortTracking",
    "Course",
    "DisplacementField",
    "Grid",
    "Landmarks",
    "Registration",
    "Result",
    "RigidParameters",
    "Segmentation",
    "Structures",
    "Study",
    "Tracking",
    "TunedError",
    "Tuning",
    "TuningTrial",
    "VisitChange",
    "Volume",
    "__version__",
    "accumulate",
    "as_volume",
    "assess",
    "compose",
    "course",
    "dvh",
    "export",
    "phases",
    "propagate",
    "read_cohort",
    "read_dose",
    "read_field",
    "read_image",
    "read_landmarks",
    "read_result",
    "read_structures",
    "read_visits",
    "read_volume",
    "register",
    "rigid_parameters",
    "segment",
    "track",
    "tune",
    "write_dose",
    "write_field",
    "write_landmarks",
    "write_matrix",
    "write_structures",
    "write_volume",
]

# Imported on first use, so that `import corelib` works before any dependency is installed.
__getattr__ = lazy_names(
    __name__,
    {
        "alignment": "RigidParameters",
        "api.assessing": "assess",
        "api.doses": "dvh read_dose write_dose",
        "api.fields": "compose rigid_parameters",
        "api.files": "read_cohort read_field read_image read_landmarks read_visits "
        "write_field write_landmarks write_matrix write_volume",
        "api.images": "as_volume read_volume",
        "api.propagating": "export propagate",
        "api.radiotherapy": "accumulate course phases",
        "api.registering": "register",
        "api.results": "Accumulation CohortTracking Course Result Segmentation Study Tracking VisitChange read_result",
        "api.segmenting": "segment",
        "api.structures": "read_structures write_structures",
        "api.tracking": "track",
        "api.tuning": "tune",
        "geometry": "DisplacementField Grid Landmarks Volume",
        "geometry.structure_set": "Structures",
        "preprocessing.cohort": "CohortRow",
        "radiotherapy.histograms": "DVH",
        "registration": "Registration",
        "registration.assessment": "Assessment",
        "registration.tuning": "TunedError Tuning TuningTrial",
        **dict.fromkeys(("curriculum", "longitudinal", "tuning"), ""),
    },
)
hand_down(
    lazy_names(
        __name__,
        {
            "api.images": "taken_grid taken_image taken_volume",
            "api.origins": "remember_part",
            "io.images.nibabel_images": "volume_to_nibabel",
            "io.images.simpleitk_images": "field_to_simpleitk field_to_simpleitk_transform volume_to_simpleitk",
        },
    )
)


def __dir__() -> list[str]:
    return list(__all__)

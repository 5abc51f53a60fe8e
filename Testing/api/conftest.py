from dataclasses import replace

import pytest

from corelib.outputs.sample_files import write_sample_course, write_sample_study
from corelib.samples.breathing_study import breathing_study
from corelib.samples.course import treatment_course

# DICOM takes its time by the slice, and contours by their length.
SPACING_MM = 8, 8, 10


@pytest.fixture(scope="session")
def sample_course():
    course = treatment_course(2, spacing_mm=SPACING_MM)
    return replace(course, structures=[course.structures[0], course.structures[-1]])


@pytest.fixture(scope="session")
def sample_study():
    study = breathing_study(2, spacing_mm=SPACING_MM)
    return replace(study, structures=study.structures[:1])


@pytest.fixture(scope="session")
def demos(tmp_path_factory, sample_course, sample_study):
    """A folder with the inputs of both demos, in small."""
    folder = tmp_path_factory.mktemp("demos")
    write_sample_course(sample_course, folder / "course-demo/inputs")
    write_sample_study(sample_study, folder / "4dct-demo/inputs")
    return folder

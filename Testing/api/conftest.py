import pytest

from corelib.outputs.sample_files import write_sample_course, write_sample_study
from corelib.samples.breathing_study import breathing_study
from corelib.samples.course import treatment_course


@pytest.fixture(scope="session")
def sample_course():
    return treatment_course(2, spacing_mm=8)


@pytest.fixture(scope="session")
def sample_study():
    return breathing_study(3, spacing_mm=8)


@pytest.fixture(scope="session")
def demos(tmp_path_factory, sample_course, sample_study):
    """A folder with the inputs of both demos, in small."""
    folder = tmp_path_factory.mktemp("demos")
    write_sample_course(sample_course, folder / "course-demo/inputs")
    write_sample_study(sample_study, folder / "4dct-demo/inputs")
    return folder

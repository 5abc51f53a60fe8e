import pickle

import pytest

import corelib
from corelib.errors import OccupiedError


def test_an_error_keeps_its_remedy_apart_when_its_file_is_named(tmp_path):
    with pytest.raises(corelib.ChronoRegError) as caught:
        corelib.read_volume(path := tmp_path / "absent.nrrd")
    error = caught.value
    assert (error.cause, error.remedy) == (f"{path}: There is no such file or folder.", "Check the path.")
    assert str(error) == f"{error.cause} {error.remedy}"


def test_each_host_words_overwriting_in_its_own_way():
    error = pickle.loads(pickle.dumps(OccupiedError("It is full.").about("pass --overwrite")))
    assert str(error) == "pass --overwrite: It is full. Choose another folder, or pass --overwrite."
    assert error.worded(None) == "pass --overwrite: It is full. Choose another folder."

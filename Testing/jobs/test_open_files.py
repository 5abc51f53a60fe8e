"""A file that is open in Excel. On Windows it is really held open; elsewhere, moving it fails as it does there."""

import os
import sys
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import pytest

import corelib
from corelib.jobs.register import register_files
from corelib.settings.inputs import ImageFiles, PairInputs
from corelib.settings.registration import RegistrationSettings
from Testing.scenes import interior_points, moved


@contextmanager
def held_open(path):
    def refusing(function):
        def call(*paths, **options):
            if path in map(Path, paths):
                raise PermissionError(13, "It is being used by another process", str(paths[0]))
            return function(*paths, **options)

        return call

    refusals = {name: refusing(getattr(os, name)) for name in ("rename", "replace", "unlink")}
    with path.open("rb") if sys.platform == "win32" else mock.patch.multiple(os, **refusals):
        yield


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir() if file.is_file()}


@pytest.mark.parametrize("name", ["landmark_errors.csv", "displacement.nrrd", "result.json"])
@pytest.mark.usefixtures("unjudged")
@pytest.mark.unreported
def test_both_results_stay_whole(tmp_path, awkward, name):
    corelib.write_landmarks(corelib.Landmarks(interior_points(awkward.grid, 5)), points := tmp_path / "points.fcsv")
    corelib.write_volume(awkward, tmp_path / "a.nrrd")
    inputs = PairInputs(*(ImageFiles(tmp_path / image, landmarks=points) for image in ("a.nrrd", "b.nrrd")))

    def register(shift_mm):
        corelib.write_volume(moved(awkward, shift_mm=(shift_mm, 0, 0)), tmp_path / "b.nrrd")
        register_files(inputs, RegistrationSettings(preset="fast"), tmp_path / "run", overwrite=True)

    register(1)
    first = contents(tmp_path / "run")
    with held_open(tmp_path / "run" / name), pytest.raises(corelib.ChronoRegError) as refusal:
        register(3)
    (kept,) = (path for path in (tmp_path / "run").iterdir() if path.is_dir())
    assert (f"{name} is open in another program" in str(refusal.value), str(kept) in str(refusal.value)) == (True, True)
    assert (contents(tmp_path / "run"), contents(kept).keys()) == (first, first.keys())
    assert corelib.read_field(kept).vectors_mm[..., 0].mean() == pytest.approx(3, abs=0.2)


def test_a_single_file_is_kept_beside_the_open_one_and_replaces_no_other(tmp_path):
    path = tmp_path / "points.csv"
    path.write_text("old")
    (tmp_path / "new-points.csv").write_text("mine")
    with held_open(path), pytest.raises(corelib.ChronoRegError, match=r"new2-points\.csv"):
        corelib.write_landmarks(corelib.Landmarks([[1, 2, 3]]), path)
    assert corelib.read_landmarks(tmp_path / "new2-points.csv").points_mm.tolist() == [[1, 2, 3]]
    assert (path.read_text(), (tmp_path / "new-points.csv").read_text()) == ("old", "mine")

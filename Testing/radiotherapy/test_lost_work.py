"""Runs that meet, are killed, or fill the disk."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import distributed
import pytest
import SimpleITK as sitk

import corelib
from corelib.execution import executors
from corelib.jobs.register import register_files
from corelib.settings.inputs import ImageFiles, PairInputs
from corelib.settings.registration import RegistrationSettings
from Testing.radiotherapy.test_batch import on_loopback, wait_for
from Testing.radiotherapy.tools import UNCHECKED, chronoreg, record, refused
from Testing.scenes import moved

pytestmark = pytest.mark.unreported

posix_only = pytest.mark.skipif(os.name != "posix", reason="It needs POSIX signals and limits.")
COMMAND = sys.executable, "-m", "corelib"


@pytest.fixture(autouse=True)
def _pair(awkward, _in_its_own_folder):
    corelib.write_volume(awkward, "fixed.nrrd")
    corelib.write_volume(moved(awkward, shift_mm=(2, 1, 0)), "moving.nrrd")


def test_a_second_run_into_a_folder_is_refused_while_the_first_works():
    second = []

    def start_another(*_):
        command = *COMMAND, "register", "moving.nrrd", "fixed.nrrd", "--out", "run", "--overwrite"
        second.append(second[-1] if second else subprocess.run(command, capture_output=True, text=True))

    inputs = PairInputs(ImageFiles(Path("fixed.nrrd")), ImageFiles(Path("moving.nrrd")))
    register_files(inputs, RegistrationSettings(), Path("run"), progress=start_another)
    assert (second[0].returncode, f"Process {os.getpid()} is working in it" in second[0].stderr) == (2, True)
    assert record(Path("run"))["inputs"]["fixed"]["image"].endswith("fixed.nrrd")
    assert [path for path in Path("run").iterdir() if path.is_dir()] == []


@posix_only
@pytest.mark.parametrize("name", ["SIGTERM", "SIGKILL"])
def test_a_killed_study_hides_no_scans(study, name):
    process = subprocess.Popen([*COMMAND, "phases", study.ct, "--out", "run"])
    wait_for(lambda: any("warped.nrrd" in files for _, _, files in os.walk("run")))
    process.send_signal(getattr(signal, name))
    assert process.wait() != 0
    scans = list(Path("run").rglob("warped.nrrd"))
    assert [path.parts[1][:20] for path in scans[:1]] == ["chronoreg-unfinished"] * (name == "SIGKILL")
    chronoreg("register", "fixed.nrrd", "moving.nrrd", *UNCHECKED, "--out", "run")
    assert [path for path in Path("run").iterdir() if path.is_dir()] == []


@pytest.mark.usefixtures("unjudged")
@pytest.mark.parametrize(("header", "data"), [("m.mhd", "m.raw"), ("m.nhdr", "m.raw"), ("m.hdr", "m.img")])
def test_a_batch_sees_new_data_behind_an_old_header(header, data, batch_here):
    sitk.WriteImage(sitk.ReadImage("moving.nrrd"), header)
    Path("pairs.csv").write_text(f"fixed,moving\nfixed.nrrd,{header}\n")
    command = "batch", "pairs.csv", "--preset", "fast", *UNCHECKED, "--out", "run"
    batch_here()
    chronoreg(*command)
    assert "still to do" not in chronoreg(*command)
    os.utime(data, (0, Path(data).stat().st_mtime + 5))
    assert "1 of 1 pairs are still to do" in chronoreg(*command)


def test_a_batch_ends_when_its_cluster_loses_the_last_gpu(tmp_path, monkeypatch):
    monkeypatch.setattr(executors, "_RESTART_SECONDS", 0)
    Path("pairs.csv").write_text("fixed,moving\nfixed.nrrd,moving.nrrd\n")
    dying = "import os, corelib.jobs.register as job; job.register_files = lambda *_, **__: os._exit(1)"
    with distributed.LocalCluster(n_workers=1, processes=False, protocol="tcp", **on_loopback(tmp_path)) as cluster:
        options = "--resources", "GPU=1", "--no-nanny", "--no-dashboard", "--host", "127.0.0.1", "--preload", dying
        worker = subprocess.Popen(
            [sys.executable, "-m", "distributed.cli.dask_worker", cluster.scheduler_address, *options]
        )
        cluster.wait_for_workers(2, timeout=90)
        output = refused("batch", "pairs.csv", "--scheduler", cluster.scheduler_address, "--out", "run")
    assert ("last worker with a GPU is gone" in output, worker.wait()) == (True, 1)


@posix_only
def test_export_to_a_full_disk_is_an_error_and_leaves_nothing():
    chronoreg("register", "fixed.nrrd", "moving.nrrd", *UNCHECKED, "--out", "run")
    before = set(Path().iterdir())
    limited = "sh", "-c", 'ulimit -f 200; exec "$@"', "-"
    ended = subprocess.run([*limited, *COMMAND, "export", "run", "--out", "field.h5"], capture_output=True, text=True)
    assert (ended.returncode, "cannot be written" in ended.stderr, set(Path().iterdir())) == (2, True, before)

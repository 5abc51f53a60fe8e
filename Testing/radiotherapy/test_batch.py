import os
import shutil
import signal
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import distributed
import numpy as np
import psutil
import pytest

import corelib
from Testing.radiotherapy.tools import UNCHECKED, chronoreg, record, refused, table, voxels
from Testing.scenes import moved

pytestmark = pytest.mark.unreported

NAMES = ["007", "=1+1<b>ü", "../up", "last"]
COMMAND = "batch", "pairs.csv", "--preset", "fast", *UNCHECKED

# The first pair leaves its process's GPU in a state where every call fails.
STICKY_FAULT = """
import corelib.jobs.register
class CUDARuntimeError(RuntimeError): pass
def register_files(inputs, *arguments, working=corelib.jobs.register.register_files, faults=[], **options):
    if faults or inputs.moving.image.stem == "0":
        faults.append(inputs)
        raise CUDARuntimeError("cudaErrorIllegalAddress")
    return working(inputs, *arguments, **options)
corelib.jobs.register.register_files = register_files
"""

# The first pair to reach its report names its process, and waits there to be killed. The others draw none.
WAITING_ONCE = """
import os, time, corelib.jobs.tune
def tuning_report(*_):
    try:
        os.mkdir("waiting")
    except FileExistsError:
        return ""
    open(f"waiting/{os.getpid()}", "x").close()
    time.sleep(600)
corelib.jobs.tune.tuning_report = tuning_report
"""


@pytest.fixture(autouse=True)
def _pairs(awkward, _in_its_own_folder):
    corelib.write_volume(awkward, "fixed", dicom_modality="CT")
    for number in range(len(NAMES)):
        corelib.write_volume(moved(awkward, shift_mm=(number, 1, 0)), f"{number}.nrrd")
    rows = [f"{name};fixed;{number}.nrrd" for number, name in enumerate(NAMES)]
    Path("pairs.csv").write_text("\n".join(["My cohort", "", "Name;FIXED;Moving", *rows]), encoding="utf-8-sig")


def started(*arguments):
    return subprocess.Popen([sys.executable, "-m", "corelib", *COMMAND, *arguments])


def on_loopback(folder):
    return {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "local_directory": str(folder / "dask")}


def wait_for(found):
    deadline = time.monotonic() + 90
    while not (result := found()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return result


def test_a_bad_pair_or_a_crash_costs_only_itself_and_the_next_run_does_what_is_missing(tmp_path, batch_here):
    shutil.move("1.nrrd", "aside.nrrd")
    process = started("--out", "run")
    wait_for(lambda: Path("run/007/pair.json").exists())
    next(child for child in psutil.Process(process.pid).children() if "spawn_main" in str(child.cmdline())).kill()
    assert process.wait() == 1
    rows = table(tmp_path / "run/summary.csv")
    assert [row["status"] for row in rows] == ["failed", "failed", "finished", "finished"]
    assert ("died" in rows[0]["error"], "1.nrrd" in rows[1]["error"]) == (True, True)

    shutil.move("aside.nrrd", "1.nrrd")
    batch_here()
    stamp = Path("run/last/result.json").stat().st_mtime_ns
    assert "2 of 4 pairs are still to do" in chronoreg(*COMMAND, "--out", "run")
    assert Path("run/last/result.json").stat().st_mtime_ns == stamp
    rows = table(tmp_path / "run/summary.csv")
    assert [row["name"] for row in rows] == ["007", "'=1+1<b>ü", "../up", "last"]
    assert "=1+1&lt;b&gt;ü" in Path("run/report.html").read_text(encoding="utf-8")
    for number, row in enumerate(record(tmp_path / "run")["pairs"]):
        assert (tmp_path / "run" / row["folder"]).resolve().parent == tmp_path / "run"
        assert np.median(voxels(f"run/{row['folder']}/displacement.nrrd")[..., 0]) == pytest.approx(number, abs=0.1)
    assert "differs from this one" in refused("batch", "pairs.csv", *UNCHECKED, "--out", "run")

    Path("fixed/0001.dcm").write_text("Another slice took its place.")
    assert "4 of 4 pairs are still to do" in chronoreg(*COMMAND, "--out", "run", code=1)


def test_a_cluster_gives_the_same_and_loses_nothing_with_a_worker(tmp_path, batch_here):
    # One more pair than workers.
    Path("pairs.csv").write_bytes(Path("pairs.csv").read_bytes().rpartition(b"\n")[0])
    tuning = "--tune", "--evaluations", "3"
    with (
        distributed.LocalCluster(
            n_workers=2, threads_per_worker=2, resources={"GPU": 1}, preload=[WAITING_ONCE], **on_loopback(tmp_path)
        ) as cluster,
        distributed.Client(cluster) as client,
    ):
        process = started(*tuning, "--scheduler", cluster.scheduler_address, "--out", "cluster")
        (waiting,) = wait_for(lambda: list(Path().glob("waiting/*")))
        assert max(map(len, client.processing().values())) == 1
        os.kill(int(waiting.name), getattr(signal, "SIGKILL", signal.SIGTERM))
        assert process.wait() == 0
    batch_here()
    chronoreg(*COMMAND, *tuning, "--out", "local")
    for row, other in zip(*(table(tmp_path / name / "summary.csv") for name in ("local", "cluster")), strict=True):
        assert row | {"seconds": 0} == other | {"seconds": 0}
        fields = (voxels(f"{name}/{row['folder']}/displacement.nrrd") for name in ("local", "cluster"))
        assert np.array_equal(*fields)


@pytest.mark.parametrize("on_cluster", [False, True], ids=["local", "cluster"])
def test_a_cuda_error_costs_only_its_own_pair(tmp_path, monkeypatch, on_cluster):
    Path("pairs.csv").write_text("fixed,moving\nfixed,0.nrrd\nfixed,1.nrrd\n")
    if on_cluster:
        with distributed.LocalCluster(n_workers=1, preload=[STICKY_FAULT], **on_loopback(tmp_path)) as cluster:
            chronoreg(*COMMAND, "--scheduler", cluster.scheduler_address, "--out", "run", code=1)
    else:
        monkeypatch.setattr("corelib.execution.executors._follow_parent", partial(exec, STICKY_FAULT, {}))
        chronoreg(*COMMAND, "--out", "run", code=1)
    assert [row["error"][:40] for row in record(tmp_path / "run")["pairs"]] == [
        "The GPU failed (cudaErrorIllegalAddress)",
        "",
    ]


def test_mistakes_are_named(batch_here):
    batch_here()
    assert "need --tune" in refused(*COMMAND, "--evaluations", 5, "--out", "run")
    Path("pairs.csv").write_text("fixed,other\na,b\n")
    assert "'moving'" in refused(*COMMAND, "--out", "run")
    Path("pairs.csv").write_text("fixed,moving,fixed_landmarks\na,,\na,b,c\n")
    output = chronoreg(*COMMAND, "--out", "run", code=1)
    assert ("names no moving image" in output, "0 of 2 pairs are finished" in output) == (True, True)

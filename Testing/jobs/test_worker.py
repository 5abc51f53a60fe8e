"""The worker and its host, without Slicer."""

import os
import subprocess
import sys
import time

import psutil
import pytest

import corelib
from corelib.settings.inputs import ImageFiles, PairInputs
from corelib.settings.registration import RegistrationSettings
from corelib.slicer_host import workers
from corelib.slicer_host.process import JobProcess, crash_cause
from corelib.tasks import TASKS
from Testing.scenes import moved

TBB = [
    "numba/np/ufunc/parallel.py:371: NumbaWarning: The TBB threading layer requires TBB version 2021 update 6 or later",
    "  warnings.warn(problem)",
]


@pytest.fixture(autouse=True)
def _no_worker_stays():
    yield
    workers.stop_idle_worker()


@pytest.fixture
def python(tmp_path):
    return workers.Interpreter(sys.executable, dict(os.environ), str(tmp_path))


@pytest.fixture
def run(tmp_path, awkward):
    """It does a job, and returns the events by their kind, and the worker's process."""
    (home := tmp_path / "José").mkdir()
    corelib.write_volume(awkward, home / "a.nrrd")
    corelib.write_volume(moved(awkward, shift_mm=(2, 0, 0)), home / "b.nrrd")

    def run(python, task="register", **changes):
        (folder := home / str(len(list(home.iterdir())))).mkdir()
        inputs = PairInputs(ImageFiles(home / "a.nrrd"), ImageFiles(home / "b.nrrd"))
        arguments = {"inputs": inputs, "settings": RegistrationSettings(), "out": folder / "out", **changes}
        job, events = JobProcess(python, folder, task, arguments), {}
        wait_for(lambda: events.update(job.new_events()) or events.keys() & {"result", "error"})
        job.end()
        return events, job._worker

    return run


def wait_for(condition):
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def with_startup_code(python, folder, code):
    """As if the worker's module had other values or functions."""
    (folder / "changed.py").write_text(f"import sys, pathlib\nimport corelib.execution.worker as worker\n{code}\n")
    serve = "worker.serve(pathlib.Path(sys.argv[-2]), int(sys.argv[-1]))"

    class Changed(workers.Interpreter):
        command = (sys.executable, "-c", f"exec(open({str(folder / 'changed.py')!r}).read()); {serve}")

    return Changed(**vars(python))


def test_a_worker_outlives_a_users_mistake_but_not_a_fault_or_another_environment(run, python, tmp_path):
    first, worker = run(python)
    assert list(first).index("field") < list(first).index("result")
    (tmp_path / "file").touch()
    refused, same = run(python, out=tmp_path / "file")
    assert ("It is a file" in refused["error"], same) == (True, worker)
    failed, same = run(python, unknown=1)
    assert ("(TypeError: " in failed["error"], same, worker.exit_code() is None) == (True, worker, False)

    again, worker = run(python)
    assert again["result"]["match"] == first["result"]["match"]
    other = workers.Interpreter(python.python, {**python.environment, "CUDA_VISIBLE_DEVICES": ""}, python.temporary)
    assert (workers.warm_worker(other), worker.exit_code() is None) == (None, False)


def test_a_worker_also_does_a_task_that_writes_no_result_folder(python, tmp_path):
    request = TASKS["generate-tumours"].bind(out=tmp_path / "cohort", subjects=1)
    job, events = JobProcess(python, tmp_path, "generate-tumours", request), {}
    wait_for(lambda: events.update(job.new_events()) or events.keys() & {"result", "error"})
    job.end()
    assert events["result"] == str(tmp_path / "cohort/cohort.csv")


def test_an_idle_worker_gives_back_its_memory_and_then_ends(run, python, tmp_path):
    code = """
import numpy, types
worker.RELEASE_SECONDS, worker.EXIT_SECONDS = 0.5, 3
worker._function_of = lambda task: lambda **_: types.SimpleNamespace(content=numpy.ones(2**25).sum().item)
"""
    _, worker = run(with_startup_code(python, tmp_path, code))
    process = psutil.Process(int((worker._home / "pid").read_text()))
    wait_for(lambda: process.memory_info().rss < 2**27)
    assert worker.exit_code() is None
    wait_for(lambda: worker.exit_code() == 0)


def test_a_job_that_comes_as_the_worker_leaves_goes_to_another(run, python, tmp_path):
    code = f"""
import types
worker._function_of = lambda task: lambda **_: types.SimpleNamespace(content=lambda: "done")
if not (mark := pathlib.Path({str(tmp_path / "left")!r})).exists():
    mark.touch()
    worker._run = lambda folder: False
"""
    python = with_startup_code(python, tmp_path, code)
    workers.keep(leaving := workers.Worker(python))
    events, worker = run(python)
    assert (events["result"], worker is leaving) == ("done", False)


def test_a_cuda_error_is_explained_and_ends_the_worker(run, python, tmp_path):
    code = """
class CUDARuntimeError(RuntimeError): pass
def fail(**_): raise CUDARuntimeError("cudaErrorIllegalAddress")
worker._function_of = lambda task: fail
"""
    events, worker = run(with_startup_code(python, tmp_path, code))
    assert events["error"].startswith("The GPU failed (cudaErrorIllegalAddress)")
    assert worker.exit_code() is not None


@pytest.mark.skipif(sys.platform == "win32", reason="Windows would show a dialog.")
def test_a_crash_is_named_and_a_warning_is_not(run, python, tmp_path):
    code = f"""
import ctypes, resource
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
worker._function_of = lambda task: print(*{TBB!r}, sep="\\n", flush=True) or ctypes.string_at(0)
"""
    assert run(with_startup_code(python, tmp_path, code))[0]["error"].endswith("Segmentation fault")


@pytest.mark.parametrize(
    ("code", "lines", "cause"),
    [
        (1, TBB, "lack of memory"),
        (-9, ["Something harmless"], "lack of memory"),
        (1, ["LLVM ERROR: out of memory", *TBB], "LLVM ERROR"),
    ],
)
def test_the_cause_of_a_crash(code, lines, cause):
    assert cause in crash_cause(code, lines)


def test_an_idle_worker_ends_when_its_host_is_killed(python):
    code = f"""
import os, sys, time
from corelib.slicer_host.workers import *
worker = Worker(Interpreter(sys.executable, dict(os.environ), {python.temporary!r}))
while not (found := list(worker._home.glob("pid"))) or not found[0].read_text():
    time.sleep(0.01)
print(found[0].read_text(), flush=True)
time.sleep(300)
"""
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE) as host:
        worker = psutil.Process(int(host.stdout.readline()))
        host.kill()
    wait_for(lambda: not worker.is_running() or worker.status() == psutil.STATUS_ZOMBIE)


@pytest.mark.parametrize(("kernel", "is_native"), [("RELEASE_ARM64_T6000", True), ("RELEASE_X86_64", False)])
def test_under_rosetta_another_python_runs_natively(python, monkeypatch, kernel, is_native):
    monkeypatch.setattr(workers.platform, "machine", lambda: "x86_64")
    monkeypatch.setattr(workers.platform, "version", lambda: f"Darwin Kernel Version 23.4.0: root:xnu-10063/{kernel}")
    monkeypatch.setattr(workers.sys, "platform", "darwin")
    assert len(python.command) == 1
    monkeypatch.setattr(workers.sys, "executable", "PythonSlicer")
    assert python.command[:-1] == ["/usr/bin/arch", "-arm64", "-x86_64"] * is_native

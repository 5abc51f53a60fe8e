"""The toy method and option of docs/development.md, added to a copy of the package."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from numpy.testing import assert_allclose

import corelib

ROOT = Path(__file__).parents[1]

IN_A_WORKER = """
import os, sys, time
from pathlib import Path
from corelib.slicer_host.process import JobProcess
from corelib.slicer_host.workers import Interpreter
from corelib.tasks import TASKS
request = TASKS["register"].bind(fixed=Path("a.nrrd"), moving=Path("a.nrrd"), out=Path("job"), preset="shift", gain=2)
(folder := Path("request").absolute()).mkdir()
job, events = JobProcess(Interpreter(sys.executable, os.environ, os.getcwd()), folder, "register", request), {}
while not events.keys() & {"result", "error"}:
    time.sleep(0.05)
    events.update(job.new_events())
job.end()
assert "error" not in events, events
"""


@pytest.fixture(scope="module")
def place(tmp_path_factory, awkward):
    folder = tmp_path_factory.mktemp("extended")
    # The copy then has the compiled kernels too.
    corelib.register(awkward, awkward, device="cpu")
    package = shutil.copytree(ROOT / "corelib", folder / "corelib")
    manual = (ROOT / "docs/development.md").read_text(encoding="utf-8")
    option, parameters, method = re.findall(r"```python\n(.*?)```", manual, re.DOTALL)

    def insert(file, text, before):
        source = (package / file).read_text(encoding="utf-8")
        assert source.count(before) == 1
        (package / file).write_text(source.replace(before, text + before), encoding="utf-8")

    insert("settings/registration.py", f"    {option}", "\n    def __post_init__")
    insert("settings/flow.py", parameters, "PRESETS: ")
    insert("settings/flow.py", '    "shift": ShiftParameters(),\n', '    "paper": ')
    (package / "registration/methods/shift.py").write_text(method, encoding="utf-8")
    corelib.write_volume(awkward, folder / "a.nrrd")
    (folder / "pairs.csv").write_text("name,fixed,moving\none,a.nrrd,a.nrrd\n", encoding="utf-8")
    return folder


def python(place, *arguments, code=0):
    environment = {**os.environ, "PYTHONPATH": str(place)}
    done = subprocess.run(
        [sys.executable, *arguments], cwd=place, env=environment, capture_output=True, text=True, timeout=300
    )
    assert done.returncode == code, done.stderr
    return done.stdout + done.stderr


def assert_shifted(result, gain):
    assert_allclose(corelib.read_field(result).vectors_mm.reshape(-1, 3) - (3 * gain, 0, 0), 0)
    record = json.loads((result / "result.json").read_text(encoding="utf-8"))
    assert (record["settings"]["gain"], record["settings"]["params"]) == (gain, {"method": "shift", "x_mm": 3})
    # The toy shifts the same way in reverse.
    assert record["quality"]["consistency_mm"]["max"] == pytest.approx(6 * gain)


def test_they_reach_the_command(place):
    command = "-m", "corelib", "register", "a.nrrd", "a.nrrd", "--out", "run", "--preset", "shift", "--gain"
    assert "gain must be a number from 0 to 2" in python(place, *command, "3", code=2)
    python(place, *command, "0.5")
    assert_shifted(place / "run", 0.5)


def test_they_reach_python(place):
    call = "corelib.register(image, image, preset='shift', params={'x_mm': 4}, gain=1.5).field.vectors_mm[0, 0, 0]"
    printed = python(place, "-c", f"import corelib; image = corelib.read_volume('a.nrrd'); print(*{call})")
    assert printed.split() == ["6.0", "0.0", "0.0"]


def test_they_reach_a_batch_and_what_its_resume_compares(place):
    command = "-m", "corelib", "batch", "pairs.csv", "--out", "batch", "--preset", "shift"
    python(place, *command, "--gain", "0.25")
    assert_shifted(place / "batch/one", 0.25)
    assert "gain was 0.25" in python(place, *command, code=2)

    older = json.loads((stamp := place / "batch/batch.json").read_text(encoding="utf-8"))
    del older["settings"]["gain"]
    stamp.write_text(json.dumps(older), encoding="utf-8")
    assert "gain was 1.0" in python(place, *command, "--gain", "0.25", code=2)
    assert "still to do" not in python(place, *command)


def test_they_reach_the_worker(place):
    python(place, "-c", IN_A_WORKER)
    assert_shifted(place / "job", 2)

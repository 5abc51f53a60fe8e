"""`chronoreg tune` as a user runs it, judged by its folder."""

import csv
import json
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import corelib
from Testing.cli.test_register import LANDMARKS, PAIR, assert_simpleitk_reproduces, chronoreg, contents
from Testing.cli.test_register import run as run
from Testing.radiotherapy.tools import UNCHECKED

CHEST = ["exhale.nrrd", "inhale.nrrd", "--fixed-landmarks", "exhale.csv", "--moving-landmarks", "inhale.csv"]


def tune(*arguments, evaluations=6):
    result = chronoreg("tune", *arguments, "--evaluations", evaluations, "--out", "run")
    assert result.exit_code == 0, result.output
    return result.output, json.loads(Path("run/result.json").read_text())


def table(path):
    return list(csv.DictReader(Path(path).read_text().splitlines()))


@pytest.fixture
def chest(phantom):
    for name in ("exhale", "inhale"):
        corelib.write_volume(getattr(phantom, name), f"{name}.nrrd")
        corelib.write_landmarks(getattr(phantom, f"{name}_points"), f"{name}.csv")
    corelib.write_volume(phantom.exhale_lungs, "lungs.nrrd")


def test_the_folder_holds_the_tuned_registration_and_an_honest_headline(run):
    printed, record = tune(*PAIR, *LANDMARKS, "--vary", "smoothness=0.2:1.4:0.2,warps")
    tuning, trials, errors = record["tuning"], table("run/trials.csv"), table("run/landmark_errors.csv")
    assert_simpleitk_reproduces(run, *PAIR)
    assert not list(run.glob("checkpoint*"))
    (chosen,) = (row for row in trials if row["chosen"] == "1")
    assert (len(trials), float(chosen["error_mm"])) == (6, min(float(row["error_mm"]) for row in trials))
    assert float(chosen["smoothness"]) == record["settings"]["params"]["smoothness"]
    for name in ("held_out_mm", "untuned_mm"):
        low, high = tuning[name]["interval"]
        assert low < tuning[name]["mean"] < high
        assert tuning[name]["mean"] == pytest.approx(np.mean([float(row[name]) for row in errors]), abs=1e-4)
    assert record["landmarks"] == {"used": 20, "outside": 1, "tuned_on": True}
    assert f"unseen landmarks: {tuning['held_out_mm']['mean']:.2f} mm (95 %" in printed
    assert "best so far" in printed
    report = (run / "report.html").read_text()
    assert [text in report for text in ("Convergence", "Cost surface", "never saw them", "<b>0<", "=<b>")] == [
        1,
        1,
        0,
        1,
        0,
    ]

    assert chronoreg("register", *PAIR, "--params", "run/params.json", *UNCHECKED, "--out", "again").exit_code == 0
    assert_array_equal(corelib.read_field("again").vectors_mm, corelib.read_field("run").vectors_mm)


@pytest.mark.parametrize(
    ("options", "evaluations", "varied"),
    [
        (["--vary", "smoothness"], 1, ["smoothness"]),
        (["--preset", "paper"], 1, ["smoothness", "iterations"]),
        (["--preset", "paper", "--search", "grid"], 10, ["smoothness", "iterations"]),
        (
            ["--preset", "paper", "--vary", "smoothness,iterations,pyramid_factor"],
            4,
            ["smoothness", "iterations", "pyramid_factor"],
        ),
    ],
)
@pytest.mark.usefixtures("unjudged")
def test_without_landmarks_no_accuracy_is_claimed(run, options, evaluations, varied):
    printed, record = tune(*PAIR, *options, *UNCHECKED, evaluations=evaluations)
    assert list(record["tuning"]["best"]["params"]) == list(record["settings"]["vary"]) == varied
    assert (record["tuning"]["objective"], record["tuning"]["held_out_mm"]) == ("keypoints", None)
    assert "optimistic" in printed
    assert "Not measured" in (run / "report.html").read_text()


@pytest.mark.parametrize(
    "mask", [[], pytest.param(["--fixed-mask", "lungs.nrrd", *UNCHECKED], marks=pytest.mark.unreported)]
)
def test_each_lung_gets_a_result_of_its_own(run, chest, phantom, mask):
    printed, record = tune(*CHEST, *mask, "--separate-lungs", evaluations=3)
    assert sum(lung["points"] for lung in record["lungs"].values()) == len(phantom.exhale_points)
    assert "Right lung: Error at unseen landmarks" in printed
    for side in ("left", "right"):
        lung, field = corelib.read_volume(run / side / "lung.nrrd"), corelib.read_field(run / side)
        assert lung.grid == field.grid
        assert field.jacobian().array[lung.array > 0].min() > 0
        assert_simpleitk_reproduces(run / side, str(run / side / "lung.nrrd"), "inhale.nrrd")
    with pytest.raises(corelib.ChronoRegError, match="folder left or right"):
        corelib.read_field(run)

    refused = chronoreg("register", *CHEST, "--fixed-mask", "run/left/lung.nrrd", "--out", "run", "--overwrite")
    assert "its own input" in refused.output
    (run / "left/notes.txt").write_text("mine")
    assert chronoreg("register", *PAIR, *UNCHECKED, "--out", "run", "--overwrite").exit_code == 0
    assert [file.name for file in run.glob("*/*")] == ["notes.txt"]


@pytest.mark.usefixtures("unjudged")
@pytest.mark.unreported
def test_a_finished_result_in_a_lungs_folder_is_not_replaced(run, chest):
    assert chronoreg("register", *PAIR, "--out", "run/left").exit_code == 0
    before = contents(run / "left")
    assert "already holds" in chronoreg("tune", *CHEST, "--separate-lungs", "--out", "run").output
    assert chronoreg("register", *PAIR, "--out", "run").exit_code == 0
    assert contents(run / "left") == before


@pytest.mark.parametrize("command", ["register", "tune"])
@pytest.mark.parametrize("name", ["warped.nrrd", "displacement.nrrd"])
def test_another_programs_files_are_not_replaced(run, awkward, command, name):
    corelib.write_volume(awkward, run / name)
    before = contents(run)
    assert f"would replace its {name}" in chronoreg(command, *PAIR, "--out", "run").output
    assert contents(run) == before


@pytest.mark.skipif(sys.platform == "win32", reason="Ctrl-C cannot be sent to one process.")
@pytest.mark.usefixtures("unjudged")
@pytest.mark.unreported
def test_ctrl_c_then_the_same_command_resumes_and_another_is_refused(run):
    arguments = ["tune", *PAIR, *LANDMARKS, "--evaluations=14", "--preset=fast", "--no-consistency", "--out", "run"]
    # A shell's background job inherits an ignored Ctrl-C.
    code = "import signal, corelib.cli; signal.signal(signal.SIGINT, signal.default_int_handler); corelib.cli.main()"
    with subprocess.Popen([sys.executable, "-c", code, *arguments], stderr=subprocess.PIPE, text=True) as process:
        next(line for line in process.stderr if "best so far" in line)
        process.send_signal(signal.SIGINT)
        assert process.stderr.read().endswith("Run the same command to resume.\n")
    assert (process.returncode, list(contents(run))) == (130, ["checkpoint.jsonl"])

    refused = chronoreg(*arguments, "--seed", 1)
    assert (refused.exit_code, "differs from this one: seed was" in refused.output) == (2, True)
    assert "Resuming after" in chronoreg(*arguments).output
    resumed = table("run/trials.csv")
    assert "already holds" in chronoreg(*arguments).output
    assert "Resuming" not in chronoreg(*arguments, "--overwrite").output
    assert [row | {"seconds": 0} for row in resumed] == [row | {"seconds": 0} for row in table("run/trials.csv")]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--search", "best"], "fsa-amc, grid, random"),
        (["--vary", "alpha"], "no parameter 'alpha'"),
        (["--vary", "smoothness=0.5:2", "--search", "grid"], "needs a step"),
        (["--objective", "landmarks"], "needs fixed and moving landmarks"),
        (["--separate-lungs"], "lung"),
    ],
)
def test_a_mistake_ends_in_one_message_and_leaves_nothing(run, options, message):
    result = chronoreg("tune", *PAIR, *options, "--out", "run")
    assert (result.exit_code, message in result.output.splitlines()[-1], run.exists()) == (2, True, False)

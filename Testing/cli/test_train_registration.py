import csv
import json
import os
import re
import shutil
import subprocess
import sys
from dataclasses import fields, replace

import numpy as np
import pytest
import SimpleITK as sitk
import torch
from typer.testing import CliRunner

from corelib.cli import app
from corelib.curriculum import load
from corelib.results.records.base import read_result
from corelib.settings.networks import NetworkTraining
from corelib.training.tensor_files import read_tensors
from Testing.learned.test_training import assert_same_checkpoints
from Testing.test_package import ROOT, python

QUICK = ("--init", "centre", "--spacing-mm", "3.5", "--device", "cpu")


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)))


def rows_of(path):
    with path.open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


@pytest.fixture
def cohort(trained_organs, tmp_path):
    return (
        shutil.copytree(trained_organs.parent, tmp_path / "study", ignore=shutil.ignore_patterns("model"))
        / "cohort.csv"
    )


def test_the_model_folder_and_its_report(trained_organs):
    record, report = (
        json.loads((trained_organs / "result.json").read_text()),
        (trained_organs / "report.html").read_text("utf-8"),
    )
    assert {"format_version", "chronoreg_version", "inputs", "settings", "device"} <= set(record)
    assert record["splits"]["test"] == ["009", "010"]
    history, test = (rows_of(trained_organs / name) for name in ("history.csv", "test_results.csv"))
    assert max(float(row["val_dice"]) for row in history) == record["validation"]["dice"]
    assert [row["label"] for row in test] == ["all", "1", "2", "3", "4"]
    assert np.mean([float(row["dice_network"]) for row in test[1:]]) == pytest.approx(
        record["test"]["dice"]["network"]["mean"]
    )
    assert report.count("data:image/png") == 4
    assert f"<b>{record['test']['dice']['network']['mean']:.3f}</b>" in report
    dice = {stage: own["mean"] for stage, own in record["test"]["dice"].items()}
    assert record["test"]["over_flow"]["mean"] == pytest.approx(dice["refined"] - dice["flow"])
    assert (f"<b>{dice['flow']:.3f}</b>" in report, "6 training scans have labels" in report) == (True, True)
    assert f"<b>Use {'the model with --refine' if dice['refined'] > dice['flow'] else 'optical flow'}" in report


@pytest.mark.parametrize(
    ("gain", "kind", "advice"),
    [
        ({"mean": 0.05, "interval": (0.01, 0.09)}, "labels", "Use the model with --refine:"),
        ({"mean": 0.05, "interval": None}, "none", "Use the model without --refine: .* too few pairs"),
        ({"mean": 0.01, "interval": (-0.01, 0.03)}, "both", "Use optical flow .* not clearly better"),
        ({"mean": -0.05, "interval": (-0.09, -0.01)}, "both", "Use optical flow with --init affine: .* by -0.050"),
        (None, "both", "Only test pairs with labels can tell"),
    ],
)
def test_the_advice_follows_the_paired_interval(trained_organs, gain, kind, advice):
    record = replace(read_result(trained_organs), test={"over_flow": gain}, refinement={"kind": kind})
    assert re.match(advice, record.advice)


def test_register_with_a_model_gives_the_usual_folder(trained_organs, tmp_path):
    fixed, moving = (trained_organs.parent / f"images/{name}.nrrd" for name in ("009", "010"))
    done = run("register", fixed, moving, "--model", trained_organs, "--refine", "--out", tmp_path)
    assert (done.exit_code, [line for line in done.stderr.splitlines() if "consistency" not in line]) == (0, [])
    assert "It holds a model" in run("register", fixed, moving, "--out", trained_organs, "--overwrite").stderr
    names = {"displacement.nrrd", "warped.nrrd", "jacobian.nrrd", "uncertainty.nrrd", "report.html", "result.json"}
    assert {file.name for file in tmp_path.iterdir()} == names
    record = json.loads((tmp_path / "result.json").read_text())
    assert (record["settings"]["model"], record["settings"]["refine"]) == (str(trained_organs), True)
    assert (record["jacobian"]["folded_voxels"], record["seconds"]["register"] > 0) == (0, True)
    transform = sitk.DisplacementFieldTransform(sitk.ReadImage(tmp_path / "displacement.nrrd", sitk.sitkVectorFloat64))
    theirs = sitk.Resample(
        sitk.ReadImage(moving), sitk.ReadImage(fixed), transform, sitk.sitkLinear, record["outside_value"]
    )
    ours = sitk.GetArrayFromImage(sitk.ReadImage(tmp_path / "warped.nrrd"))
    assert abs(sitk.GetArrayFromImage(theirs) - ours).max() < 1e-3 * np.ptp(ours)


def test_missing_and_unreadable_files_are_all_listed(cohort, tmp_path):
    (cohort.parent / "images/002.nrrd").unlink()
    (cohort.parent / "labels/005.nrrd").write_text("nothing")
    (cut := cohort.parent / "images/010.nrrd").write_bytes(cut.read_bytes()[:-500])
    done = run("train-registration", cohort, "--out", tmp_path / "model")
    first, *lines = done.stderr.splitlines()
    assert (done.exit_code, first) == (2, "Error: 3 of the cohort's 10 rows cannot be used:")
    assert [line.partition(":")[0] for line in lines] == ["  Line 3 (002)", "  Line 6 (005)", "  Line 11 (010)"]
    assert not (tmp_path / "model").exists()


def test_users_text_stays_text_and_a_finished_folder_needs_overwrite(cohort, tmp_path):
    cohort.write_text(cohort.read_text().replace("009,", "=1+<b>,").replace("subject", "ID"))
    atlas = ("--atlas", cohort.parent / "images/001.nrrd", "--atlas-label", cohort.parent / "labels/001.nrrd")
    command = ("train-registration", cohort, "--out", tmp_path / "m", "--epochs", 1, "--subject-column", "id", *QUICK)
    assert "Test Dice" in run(*command, *atlas, "--curriculum", "Tolerance, blur").stdout
    assert rows_of(tmp_path / "m/test_results.csv")[0]["fixed"] == "'=1+<b>"
    assert "<td>=1+&lt;b&gt;</td>" in (tmp_path / "m/report.html").read_text("utf-8")
    assert load(tmp_path / "m").description["settings"]["curriculum"] == "blur,tolerance"
    assert "already holds a finished result" in run(*command).stderr
    # A folder of scans has no labels, and five are too few for a test split.
    for file in sorted((cohort.parent / "images").iterdir())[5:]:
        file.unlink()
    done = run("train-registration", cohort.parent / "images", *command[2:], "--overwrite", "--no-fold-free")
    assert "was not tested" in done.stdout
    assert not (tmp_path / "m/test_results.csv").exists()
    assert (tmp_path / "m/report.html").read_text("utf-8").count("Not measured") == 3


def test_every_setting_is_an_option():
    shown = run("train-registration", "--help").stdout
    assert [field.name for field in fields(NetworkTraining) if f"--{field.name.replace('_', '-')} " not in shown] == []


def test_without_torch_the_message_says_how_to_install_it(tmp_path):
    code = f"""
import corelib.cli, corelib.jobs.register
sys.modules['torch'] = None
for command in (["train-registration", "a.csv"], ["register", "a.nrrd", "b.nrrd", "--model", "m"]):
    print(corelib.cli.app([*command, "--out", {str(tmp_path)!r}], standalone_mode=False))
"""
    done = python(code)
    assert (done.stdout, done.stderr.count('-m pip install "safetensors')) == ("2\n2\n", 2)


def test_two_processes_under_torchrun_train_one_model_and_resume_exactly(cohort, tmp_path):
    cohort.write_text(
        "".join(line for line in cohort.read_text().splitlines(True) if line[:3] not in ("004", "005", "006"))
    )
    (tmp_path / "job.py").write_text(f"""
import sys, torch, corelib, corelib.cli
from Testing.learned.test_training import QUICK, StopError, stop_in
torch.distributed.init_process_group("gloo")
rows = corelib.read_cohort({str(cohort)!r})
options = dict(epochs=3, curriculum="all", dice_weight=1, labeller_steps=2, **QUICK)
training = corelib.curriculum.train(rows, {str(tmp_path / "whole")!r}, **options)
try:
    corelib.curriculum.train(rows, {str(tmp_path / "parts")!r}, progress=stop_in(2), **options)
except StopError:
    corelib.cli.app(sys.argv[1:], standalone_mode=False)
torch.save(training.model.network.state_dict(), {str(tmp_path)!r} + f"/{{torch.distributed.get_rank()}}.pt")
""")
    command = [
        "train-registration",
        cohort,
        "--out",
        tmp_path / "parts",
        "--epochs",
        "3",
        "--dice-weight=1",
        "--labeller-steps=2",
        "--curriculum",
        "all",
        *QUICK,
    ]
    launcher = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--master-addr=127.0.0.1",
        "--standalone",
    ]
    environment = {**os.environ, "NUMBA_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
    done = subprocess.run(
        [*launcher, tmp_path / "job.py", *command],
        cwd=ROOT,
        capture_output=True,
        text=True,
        timeout=300,
        env=environment,
    )
    assert done.returncode == 0, done.stderr
    assert (done.stdout.count("Test Dice"), done.stderr.count("Resuming after epoch 1")) == (1, 1)
    assert json.loads((tmp_path / "parts/result.json").read_text())["processes"] == 2
    assert_same_checkpoints(tmp_path / "whole", tmp_path / "parts")
    torch.testing.assert_close(*(torch.load(tmp_path / f"{rank}.pt") for rank in (0, 1)), atol=0, rtol=0)
    names = read_tensors(tmp_path / "parts/checkpoint.safetensors")[0]
    probed = [{name[-1] for name in names if name.startswith(f"process/{rank}/curriculum/probes")} for rank in (0, 1)]
    assert probed == [{"0", "2"}, {"0", "1"}]

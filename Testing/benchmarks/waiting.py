"""What a user waits for, beside an earlier commit: python -m Testing.benchmarks.waiting [--against COMMIT].

It needs a clone, the test extra and `breathing-pair`.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tarfile
import tempfile
import time
from pathlib import Path

from Testing.benchmarks.tables import print_header, print_row
from Testing.scenes import data_folder

ROOT = Path(__file__).parents[2]
PAIR = data_folder().absolute() / "lung/breathing-pair"
_SOLVE = """
import statistics, sys, corelib
pair = [corelib.read_volume(f"{sys.argv[1]}/{name}.nrrd") for name in ("exhale", "inhale")]
print(statistics.median([corelib.register(*pair, device="cpu").seconds for _ in range(4)][1:]))
"""


def checked_out(commit, folder):
    subprocess.run(["git", "archive", "--output", folder / "code.tar", commit], cwd=ROOT, check=True)
    with tarfile.open(folder / "code.tar") as archive:
        archive.extractall(folder / "code", filter="data")
    return folder / "code"


def register(code, cache):
    """The seconds of the whole command, and its mean landmark error."""
    points = "--fixed-landmarks", PAIR / "exhale_points.txt", "--moving-landmarks", PAIR / "inhale_points.txt"
    with tempfile.TemporaryDirectory() as out:
        command = sys.executable, "-m", "corelib", "register", PAIR / "exhale.nrrd", PAIR / "inhale.nrrd", *points
        environment = os.environ | {"NUMBA_CACHE_DIR": str(cache)}
        began = time.perf_counter()
        subprocess.run([*command, "--out", out], cwd=code, env=environment, check=True, capture_output=True)
        return time.perf_counter() - began, json.loads(Path(out, "result.json").read_text())["tre_mm"]["mean"]


def solve(code, cache):
    """In Python, once the process has registered before."""
    environment = os.environ | {"NUMBA_CACHE_DIR": str(cache)}
    return float(subprocess.check_output([sys.executable, "-c", _SOLVE, PAIR], cwd=code, env=environment)), None


def commands(commit, folder, first_runs, runs):
    """The two take turns, so that a busy spell falls on both."""
    trees = checked_out(commit, folder), ROOT
    for tree in trees:
        subprocess.run([sys.executable, "-m", "compileall", "-q", tree / "corelib"], check=True)
    print_header(("", f"`{commit}` (s)", "Now (s)", "Times as fast", "Each round", "Error then / now (mm)"))
    for name, timed, caches in (
        ("First run", register, range(first_runs)),
        ("`chronoreg register`", register, [0] * runs),
        ("The solve alone", solve, [0] * runs),
    ):
        rounds = [[timed(tree, folder / f"kernels-{cache}") for tree in trees] for cache in caches]
        then, now = (statistics.median(seconds for seconds, _ in own) for own in zip(*rounds, strict=True))
        ratios = [old[0] / new[0] for old, new in rounds]
        figures = f"{then:.2f}", f"{now:.2f}", f"{then / now:.2f}", f"{min(ratios):.1f} to {max(ratios):.1f}"
        print_row((name, *figures, " / ".join(f"{error:.4f}" for _, error in rounds[-1] if error)))


def clicks(folder, runs):
    """In the tests' stand-in for Slicer, from the click on."""
    import slicer

    from Testing.host.application import Application

    app = Application(folder)
    app.load(ROOT / "OptFlowTuner/OptFlowTuner.py")
    panel, rounds = app.open("OptFlowTuner"), []
    for role, name in (("fixed", "exhale"), ("moving", "inhale")):
        node = slicer.modules.volumes.logic().AddArchetypeVolume(str(PAIR / f"{name}.nrrd"), name, 0)
        getattr(panel.ui, role).setCurrentNode(node)
    for number in range(runs + 1):
        began = time.perf_counter()
        panel.ui.registerButton.click()
        app.run_until(lambda known=number: len(slicer.util.getNodesByClass("vtkMRMLGridTransformNode")) > known)
        transform = time.perf_counter() - began
        app.run_until(lambda: not panel.job)
        solve = panel.logic.lastResult().record["seconds"]["register"]
        rounds.append((solve, transform, time.perf_counter() - began, transform / solve))
    app.quit()
    print_header(("Click on Register", "Solve (s)", "Transform (s)", "Report (s)", "Transform / solve"))
    later = map(statistics.median, zip(*rounds[1:], strict=True))
    for name, figures in (
        ("First, as the panel opens", rounds[0]),
        ("Second", rounds[1]),
        (f"Median of {runs} from the second", later),
    ):
        print_row((name, *(f"{figure:.2f}" for figure in figures)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--against", default="580a40d", metavar="COMMIT")
    parser.add_argument("--first-runs", type=int, default=3)
    parser.add_argument("--runs", type=int, default=9)
    parser.add_argument("--only", choices=["commands", "clicks"])
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if options.only != "clicks":
            commands(options.against, Path(scratch), options.first_runs, options.runs)
            print()
        if options.only != "commands":
            clicks(Path(scratch), options.runs)

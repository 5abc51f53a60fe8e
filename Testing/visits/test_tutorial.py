from pathlib import Path

import numpy as np
import pytest

import corelib
from corelib.samples.follow_up import follow_up
from Testing.radiotherapy.tools import table
from Testing.test_manual import follow  # noqa: F401 (A fixture.)


def test_the_tutorial_finds_the_three_nodules_and_measures_a_cohort(follow, in_this_process):  # noqa: F811
    follow("tracking.md")
    truth, patient = follow_up(spacing_mm=(8, 8, 8)), corelib.read_result("patient")
    assert (patient.verdict, patient.warnings, patient.changes[3].days) == ("good", [], 365)
    assert truth.volumes_ml["Growing nodule"] == pytest.approx([7.24, 10.31, 14.14], abs=0.005)
    for name in ("Growing nodule", "Shrinking nodule"):
        assert [row["volume_ml"] for row in patient.figures[name]] == pytest.approx(truth.volumes_ml[name], rel=0.1)
    for kind, name in (("grown", "Growing nodule"), ("shrunk", "Shrinking nodule"), ("new", "New nodule")):
        row = next(row for row in patient.findings if (row["visit"], row["kind"]) == (3, kind))
        assert [row[f"later_{axis}_mm"] for axis in "xyz"] == pytest.approx(truth.centres_mm[name][2], abs=4)
        assert row["structure"] == (None if kind == "new" else name)
    assert corelib.read_result("year").figures["Growing nodule"][1]["doubling_days"] == pytest.approx(378, rel=0.12)

    rows = table(Path("growth/summary.csv"))
    first = {row["subject"]: float(row["radius_mm"]) for row in reversed(rows)}
    squares = np.square([float(row["radius_mm"]) / first[row["subject"]] for row in rows])
    assert (len(first), [float(row["ratio"]) for row in rows]) == (2, pytest.approx(squares, rel=0.05))

"""`track` on a cohort's table, and on a BIDS folder."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import corelib
from corelib.io.visits.bids import read_bids
from corelib.io.visits.cohorts import read_table
from corelib.settings.visits import CohortLayout, VisitOptions
from Testing.radiotherapy.tools import chronoreg, refused, table
from Testing.visits.conftest import disc, slice_of

OUT = Path("out")
TABLE = """A study
Subject;Time;Image;Structures;Visit;Score;Site
007;31.01.2024;c.nrrd;;late;-1,5;01
007;31.01.2023;a.nrrd;disc.nrrd;early;2;01
7/b;01.02.2023;a.nrrd;;early;;=02
7/b;01.03.2023;;;missed;;02
7/b;01.04.2023;later.nrrd;;late;;02
alone;01.02.2023;a.nrrd;;early;;03
"""


def test_a_table_ends_in_one_long_table_and_resumes(scans, in_this_process, told):
    told(disc().array)
    Path("visits.csv").write_text(TABLE)
    printed = chronoreg("track", "visits.csv", "--out", OUT, code=1)
    assert ("line 6 has no image" in printed, "7/b failed:" in printed, "left out: alone" in printed) == (True,) * 3
    rows = table(OUT / "summary.csv")
    assert [[row[name] for name in ("subject", "visit", "status", "table_Visit", "Score", "Site")] for row in rows] == [
        ["007", "1", "finished", "early", "2.0", "01"],
        ["007", "2", "finished", "late", "-1.5", "01"],
        ["7/b", "1", "failed", "early", "", "'=02"],
        ["7/b", "2", "failed", "late", "", "02"],
        ["7/b", "", "left out", "missed", "", "02"],
        ["alone", "1", "left out", "early", "", "03"],
    ]
    assert rows[1].items() >= table(OUT / "007/structure_volumes.csv")[1].items()
    assert (rows[1]["days"], rows[1]["new_findings"], "later.nrrd" in rows[2]["error"]) == ("365.0", "1", True)

    shutil.copy("b.nrrd", "later.nrrd")
    Path("visits.csv").write_text(TABLE.replace("late;-1,5", "late;-2,5"))
    assert "1 of 2 subjects are still to do" in chronoreg("track", "visits.csv", "--out", OUT)
    result = corelib.read_result(OUT)
    assert (list(result.subjects), result.failed, result.table["Score"][1]) == (["007", "7/b"], {}, -2.5)
    assert "still to do" not in chronoreg("track", "visits.csv", "--out", OUT)
    Path("visits.csv").write_text(TABLE.replace("31.01.2024", "31.01.2025"))
    assert "1 of 2 subjects are still to do" in chronoreg("track", "visits.csv", "--out", OUT)
    assert table(OUT / "summary.csv")[1]["days"] == "731.0"

    assert "holds a result that is not" in refused("track", "visits.csv", "--out", OUT / "007")
    assert "already holds" in refused("track", "a.nrrd", "b.nrrd", "--out", OUT)
    assert "column structures" in refused("track", "visits.csv", "--out", OUT, "--structures", "disc.nrrd")


def test_python_takes_rows_with_images_in_memory(tmp_path, in_this_process, told):
    told(ratios=(1.5, 1, 2))
    rows = [
        {"subject": "-1", "months": 0, "image": slice_of(), "structures": disc(), "arm": "A"},
        {"subject": "-1", "months": 12, "image": slice_of(10, seed=1), "structures": float("nan"), "arm": "A"},
    ]
    found = corelib.track(rows, tmp_path, time_column="months").table
    assert (found["subject"], found["days"], found["arm"]) == (["-1"] * 2, [0, 365.25], ["A"] * 2)
    assert found["percent_per_year"] == [None, 50]


def listed(tmp_path, text, **layout):
    (tmp_path / "table.csv").write_text(text)
    return read_table(tmp_path / "table.csv", CohortLayout(**layout), VisitOptions())


@pytest.mark.parametrize(
    ("rows", "problem"),
    [
        ("a,0,1.nii,\na,1,2.nii,m.nii", "structures are given at line 3"),
        ("a,0,,m.nii\na,1,2.nii,m.nii\na,2,3.nii,m.nii", "may have been drawn at line 2"),
        ("a,0,1.nii,\na,1,2,5.nii,m.nii", "Line 3: It has more cells"),
    ],
)
def test_doubtful_rows_fail_only_their_subject(tmp_path, rows, problem):
    bad, good = listed(tmp_path, f"subject,time,image,structures\n{rows}\nb,0,1.nii,m.nii\nb,1,2.nii,n.nii\n")
    assert (bad.patient, problem in bad.problem, good.patient.structures) == (None, True, tmp_path / "m.nii")


def test_repeated_rows_and_subjects_that_look_alike_are_reported(tmp_path, caplog):
    subjects = listed(tmp_path, "subject,image\nP01,1.nii\nP01,2.nii\nP01,2.nii\np01,3.nii\nNA,4.nii\nNA,5.nii\n")
    assert [(own.name, len(own.visits)) for own in subjects] == [("P01", 2), ("p01", 1), ("NA", 2)]
    assert len({own.folder.casefold() for own in subjects}) == 3
    for words in ("rows give the order", "line 4 has the same image as line 3", "'P01' and 'p01'"):
        assert words in caplog.text
    with pytest.raises(corelib.ChronoRegError, match="No subject has two usable visits: line 2 has no file x/1"):
        listed(tmp_path, "subject,time,n\na,0,1\na,1,2\n", image_pattern="x/{n}")


@pytest.mark.parametrize("seed", range(5))
def test_rows_in_any_order_keep_their_own_times_and_cells(tmp_path, seed):
    random = np.random.default_rng(seed)
    days = {f"0{subject}": sorted(random.choice(999, 3, replace=False).tolist()) for subject in range(4)}
    rows = [
        f"{name};{np.datetime64('2020-01-13') + day};{name}-{day}.nii;-{day},5"
        for name, own in days.items()
        for day in own
    ]
    for subject in listed(tmp_path, "\n".join(["subject;time;image;score", *random.permutation(rows)])):
        own = days.pop(subject.name)
        assert [path.name for path in subject.patient.images] == [f"{subject.name}-{day}.nii" for day in own]
        assert [own[0] + subject.patient.times.days(number) for number in range(3)] == own
        assert [visit.others["score"] for visit in subject.visits] == [-day - 0.5 for day in own]
    assert not days


def bids(root, *names):
    for name in names:
        subject, session, _ = name.split("_", 2)
        (folder := root / subject / session / "anat").mkdir(parents=True, exist_ok=True)
        (folder / f"{name}.nii.gz").touch()
        (folder / f"{name}.json").touch()
    return root


def chosen(root, **layout):
    subjects = read_bids(root, CohortLayout(**layout), VisitOptions())
    return {
        own.name: own.problem or [Path(visit.image).name.split("_", 1)[1][:-7] for visit in own.visits]
        for own in subjects
    }


def test_bids_sessions_come_in_their_natural_order_with_one_scan_each(tmp_path, caplog):
    bids(tmp_path, "sub-10_ses-post_T1w", "sub-10_ses-pre_T1w", "sub-10_ses-pre_ce-gad_T1w", "sub-10_ses-pre_FLAIR")
    bids(tmp_path, *(f"sub-2_ses-{name}_T1w" for name in ("10", "2_run-1", "2_run-02", "1")), "sub-2_ses-3_FLAIR")
    bids(tmp_path, *(f"sub-3_ses-{number}_acq-{kind}_T1w" for number in "12" for kind in "ab"))
    found = chosen(tmp_path)
    assert list(found) == ["sub-2", "sub-3", "sub-10"]
    assert found["sub-2"] == ["ses-1_T1w", "ses-2_run-02_T1w", "ses-10_T1w"]
    assert (found["sub-10"], "acq-a, acq-b" in found["sub-3"]) == (["ses-pre_T1w", "ses-post_T1w"], True)
    for words in ("sub-2 ses-3 has no such scan", "the last is taken", "taken to be ses-pre, ses-post: sub-10"):
        assert words in caplog.text
    assert chosen(tmp_path, suffix="run-1_T1w")["sub-2"] == ["ses-1_T1w", "ses-2_run-1_T1w", "ses-10_T1w"]
    assert chosen(tmp_path, suffix="acq-b_T1w")["sub-3"] == ["ses-1_acq-b_T1w", "ses-2_acq-b_T1w"]
    with pytest.raises(corelib.ChronoRegError, match=r"no T2w scans\. Give --suffix one of FLAIR, T1w"):
        chosen(tmp_path, suffix="T2w")


def test_a_bids_folder_is_tracked_in_a_child_process_with_its_tables(scans):
    root = bids(Path("bids"), *(f"sub-0{subject}_ses-{session}_FLAIR" for subject in "12" for session in "12"))
    for session, image in (("2", slice_of()), ("1", slice_of(10, seed=1))):
        corelib.write_volume(image, root / f"sub-01/ses-{session}/anat/sub-01_ses-{session}_FLAIR.nii.gz")
    corelib.write_volume(disc(), root / "derivatives/sub-01_ses-2.nii.gz")
    (root / "participants.tsv").write_text("participant_id\tsex\tage\nsub-01\tF\t60\nsub-02\tM\t50\n")
    (root / "sub-01/sub-01_sessions.tsv").write_text(
        "session_id\tacq_time\tage\nses-1\t2021-01-01\t61\nses-2\tn/a\t60\n"
    )
    scanned = "filename\tacq_time\nanat/sub-01_ses-2_FLAIR.nii.gz\t2020-01-01T12:00:00\n"
    (root / "sub-01/ses-2/sub-01_ses-2_scans.tsv").write_text(scanned)
    pattern = "--structures-pattern", "derivatives/{subject}_{session}.nii.gz"
    assert "contradict the sessions' numbers" in chronoreg("track", root, "--out", OUT, *pattern, code=1)
    rows = table(OUT / "summary.csv")
    assert [[row[name] for name in ("subject", "session", "days", "sex", "age", "status")] for row in rows] == [
        ["sub-01", "ses-2", "0.0", "F", "60", "finished"],
        ["sub-01", "ses-1", "365.5", "F", "61", "finished"],
        ["sub-02", "ses-1", "", "M", "50", "failed"],
        ["sub-02", "ses-2", "", "M", "50", "failed"],
    ]
    assert float(rows[1]["percent_per_year"]) == pytest.approx(56, abs=12)
    assert 'href="sub-01/report.html"' in (OUT / "report.html").read_text(encoding="utf-8")

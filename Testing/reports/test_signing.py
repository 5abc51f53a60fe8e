"""What a report says of its scans and its patient, on the screen and on paper."""

import json
import re
import shutil
import subprocess

import numpy as np
import pytest
from numpy.testing import assert_allclose

import corelib
from corelib.geometry.structures import Structure, boxed
from corelib.io.structures import StoredStructures, write_structures
from corelib.outputs.signing import sign_off
from corelib.reports.pages import page
from corelib.results.privacy import discreet, without_patients
from corelib.version import __version__
from Testing.conftest import needs
from Testing.radiotherapy.tools import UNCHECKED, ball, chronoreg, record, save_series
from Testing.reports.test_contours import pictures
from Testing.scenes import textured

GRID = corelib.Grid(shape=(20, 32, 36), spacing_mm=(3, 3, 4))
TARGET, SHIFT = np.array([72, 30, 48]), np.array([9, 0, 0])
TAGS = {"PatientName": 'Dö"e</style>^Jane', "PatientID": "MRN-4711", "PatientBirthDate": "19500321"}
TAGS |= {"SpecificCharacterSet": "ISO_IR 192"}
IDENTITY = re.compile(r"Jane|4711|1950.?03.?21", re.IGNORECASE)
JANE = {"name": "Good, Jane", "id": "1000", "birth_date": "1950-03-21"}


def words_of(report):
    return re.sub(r"base64,[^\"]*", "", report.read_text(encoding="utf-8"))


@pytest.fixture(scope="module")
def clinic(tmp_path_factory):
    """Folders, files, a description and a warning all name the patient."""
    folder = tmp_path_factory.mktemp("Jane_4711")
    images = {
        "plan": (0, {"SeriesDescription": "Thorax <3 mm> JANE", "SeriesDate": "20260301", "SeriesTime": "101500"}),
        "day": (1, {"SeriesDescription": "Day 1", "SeriesDate": "20260311", "SeriesTime": ""}),
    }
    for name, (moved, tags) in images.items():
        save_series(textured(GRID, lambda points, moved=moved: points - moved * SHIFT), folder / name, **TAGS, **tags)
        coverage = boxed(ball(GRID, TARGET + moved * SHIFT, 13), GRID)
        target = Structure(name="GTV", number=1, colour=(0, 1, 1) if moved else (1, 1, 0), coverage=coverage)
        write_structures(StoredStructures([target]), GRID, {}, folder / f"{name}.seg.nrrd")
    (folder / "day/more").mkdir()
    (folder / "day/more/Jane_19500321.dcm").write_bytes(b"cut")
    both = "--fixed-structures", folder / "plan.seg.nrrd", "--moving-structures", folder / "day.seg.nrrd"
    chronoreg("register", folder / "plan", folder / "day", *both, "--out", folder / "run", "--show-patient", *UNCHECKED)
    return folder


def test_the_series_are_named_and_the_patient_only_when_asked_for(clinic, tmp_path):
    alone = "--fixed-structures", clinic / "plan.seg.nrrd", "--transform", "rigid"
    chronoreg("register", clinic / "plan", clinic / "day", *alone, "--out", tmp_path, *UNCHECKED)
    hidden, shown = words_of(tmp_path / "report.html"), words_of(clinic / "run/report.html")
    for text in ("Thorax &lt;3 mm&gt;", "2026-03-01 10:15", "Day 1", "2026-03-11", "is damaged", "Centred on GTV"):
        assert (text in hidden, text in shown) == (True, True)
    assert not IDENTITY.search(hidden)
    assert "Dö&#34;e&lt;/style&gt;, Jane; ID MRN-4711; born 1950-03-21" in shown
    stored = json.dumps(record(clinic / "run")).replace(clinic.name, "").replace("Jane_19500321.dcm", "")
    assert not re.search("(?i)Jane|MRN|1950-03-21", stored)


def test_the_moving_contour_lies_aside_before_and_on_the_fixed_one_after(clinic):
    report = (clinic / "run/report.html").read_text(encoding="utf-8")
    for stage, shift_mm in (("Before", SHIFT[0]), ("After", 0)):
        axial = pictures(report, f"Overlay: {stage}")[0][:, :380]
        fixed, moving = (np.argwhere((axial == colour).all(axis=-1)) for colour in ((255, 255, 0), (0, 255, 255)))
        middles = [(own.min(axis=0) + own.max(axis=0)) / 2 for own in (fixed, moving)]
        assert_allclose((middles[1] - middles[0]) * 27 / np.ptp(fixed[:, 1]), (0, shift_mm), atol=1.5)


def test_old_records_and_plain_files_are_named(clinic):
    inputs = record(clinic / "run")["inputs"]
    old = {key: value for key, value in inputs["fixed"].items() if not re.match("series_[dn]|first_file", key)}
    signed = sign_off({"Old": old, "File": {"image": str(clinic / "ct.nrrd")}}, show_patient=True)
    assert [(row["source"], row["date"]) for row in signed.series] == [("CT series", ""), ("ct.nrrd", "")]
    assert "Patient: <b>unknown" in page("page.html", sign_off=signed)
    beside = {"CT": inputs["fixed"], "File": {"image": "/Jane/Jane.nrrd"}}
    assert not IDENTITY.search(page("page.html", sign_off=sign_off(beside, show_patient=False)))


def test_a_batch_names_each_patient_only_while_it_is_asked_to(clinic, tmp_path, monkeypatch):
    monkeypatch.setattr("corelib.execution.batches.on_this_machine", lambda jobs: ((job, job()) for job in jobs))
    save_series(textured(GRID), tmp_path / "other", PatientName="Roe^Richard", PatientID="77-1234")
    rows = f"Jane_4711,{clinic}/plan,{clinic}/plan\nsecond,other,other\n"
    (table := tmp_path / "pairs.csv").write_text(f"name,fixed,moving\n{rows}")
    command = "batch", table, "--out", tmp_path / "out", "--transform", "rigid", *UNCHECKED
    for options in (["--show-patient"], []):
        chronoreg(*command, *options)
        for report in (tmp_path / "out/report.html", tmp_path / "out/second/report.html"):
            assert ("Roe, Richard; ID 77-1234" in words_of(report)) == bool(options)
    assert not IDENTITY.search(words_of(tmp_path / "out/report.html"))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Verdict: good. Dice 1.000 of 1000 ml, L/R, 1 / 2", None),
        ("The file GOOD_12.dcm is damaged.", "The file …_12.dcm is damaged."),
        ("The registration in 'good 1000' warned", "The registration in '… …' warned"),
        ("jane good, day 3", "…, day 3"),
        ("/data/Richard Roe/day 1: It is empty.", "…: It is empty."),
        (r"See C:\Roe, R\ct.nrrd and /a/b/dose.mha.", "See ct.nrrd and dose.mha."),
        ("/2026/Roe/RD.Roe.dcm: It is cut.", "…: It is cut."),
    ],
)
def test_a_message_loses_the_patient_and_its_folders_but_not_its_sense(text, expected):
    assert discreet(text, [JANE]) == (expected or text)


def test_a_label_loses_each_form_of_the_patient_and_a_code_takes_no_words_with_it():
    assert without_patients("JaneGood 21.03.1950 id1000 Goodness", [JANE]) == "… … id… Goodness"
    assert without_patients("Lung CT of lung_ct_007", [{"name": "Lung-CT-007"}]) == "Lung CT of …"


@pytest.mark.parametrize("inches", [(8.27, 11.69), (8.5, 11)], ids=["A4", "Letter"])
def test_on_paper_each_page_is_tied_to_the_report_and_no_figure_is_cut(clinic, tab, tmp_path, inches):
    needs(shutil.which("pdftotext"), "Poppler's tools are not installed.")
    tab.open(report := clinic / "run/report.html")
    tab.print(pdf := tmp_path / "report.pdf", inches)
    assert (tab.complaints, tab.requests) == ([], [report.as_uri()])
    *pages, _ = subprocess.check_output(["pdftotext", "-layout", pdf, "-"], encoding="utf-8").split("\f")
    report_id = re.search(r"Report (\w{4}-\w{4}), written on \d{4}-\d\d-\d\d", pages[0])[1]
    for number, text in enumerate(pages, 1):
        assert re.search(rf"Report {report_id}, .* ChronoReg {__version__} +Page {number} of {len(pages)}", text)
        assert 'Dö"e</style>, Jane; ID MRN-4711' in text
        assert not re.search(f"Zoom|Reset|Enlarge|{clinic.name}", text)
    assert re.search("(?s)Review of.*Accepted.*Not accepted.*Name.*Role.*Date.*Signature", pages[-1])
    # One that is cut is listed on both its pages.
    listed = subprocess.check_output(["pdfimages", "-list", pdf], text=True).splitlines()[2:]
    assert len(listed) == words_of(report).count("<img ")

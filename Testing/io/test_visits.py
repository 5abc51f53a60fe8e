"""Tables of visits, as people save them."""

import datetime

import numpy as np
import openpyxl
import pytest

import corelib


@pytest.fixture
def read(tmp_path):
    def reader(text, **columns):
        (tmp_path / "visits.csv").write_text(text, encoding="utf-8", newline="")
        return corelib.read_visits(tmp_path / "visits.csv", **columns)

    return reader


def timed(*times):
    return "subject;time;image\n" + "".join(f"007;{time};{number}.png\n" for number, time in enumerate(times))


@pytest.mark.parametrize(
    ("times", "expected"),
    [
        (("0", "1,5", "10"), (0, 1.5, 10)),
        (("0", "457", "1.234,5"), (0, 457, 1234.5)),
        (("65.125", "66.250"), (65.125, 66.25)),
        (("2024-01-02", "2024-02-01", "2023-12-31"), (2, 32, 0)),
        (("02/01/2024", "13/01/2024"), (0, 11)),
        (("1/2/24", "1/13/24"), (0, 11)),
        (("02.01.2024 06:00", "13.01.2024 18:00"), (0, 11.5)),
        (("2024-01-02T23:00:00+01:00", "2024-01-03T10:00:00Z"), (0, 0.5)),
        (("20231231", "20240102"), (0, 2)),
        (("2 Jan 2024", "February 1, 2024", "03-Feb-24"), (0, 30, 32)),
        (("2023-12", "2024-02"), (0, 62)),
        (("Day 10", "day 2", "Day -1"), (10, 2, -1)),
        (("1 week", "12 weeks"), (1, 12)),
        (("D-7", "D0", "D3"), (-7, 0, 3)),
        ((".5h", "1h"), (0.5, 1)),
        (("11.2019", "01.2020"), (0, 61)),
        (("25122019", "5012020"), (0, 11)),
        (("T-1", "T-2"), (1, 2)),
        (("9:30", "26:00"), (9.5, 26)),
    ],
)
def test_times(read, times, expected):
    rows = read(timed(*times))
    assert ([row.time for row in rows], rows[0].subject) == (list(expected), "007")


@pytest.mark.parametrize(
    ("times", "message"),
    [
        (("01/02/2024", "03/02/2024"), "'01/02/2024' in line 2 is ambiguous: it may be 1 February 2024 or 2 January"),
        (("13/01/2024", "01/13/2024"), "Line 3 needs a date spelled like the others"),
        (("2024-01-02", "13/02/2024"), "'2024-01-02' in line 2 is ambiguous: only the days up to the 12th"),
        (("2024-02-30", "2024-03-01"), "Line 2 needs a date"),
        (("2 Jan", "3 Feb"), "Line 2 needs a date"),
        (("10 days", "2 weeks"), "differ in their words"),
        (("baseline", "month 3"), "Line 2 needs a number or a date"),
        (("0", "457", "1,234"), "'1,234', in line 4, may part thousands or decimals"),
    ],
)
def test_unclear_times_are_refused_by_name(read, times, message):
    with pytest.raises(corelib.ChronoRegError, match=message):
        read(timed(*times))


def test_the_order_of_a_date_can_be_given(read):
    table = timed("01/02/2024", "02/01/2024")
    assert [[row.time for row in read(table, date_order=order)] for order in ("dmy", "mdy")] == [[30, 0], [0, 30]]
    assert read(timed("21-Jan-05", "21-Feb-01"), date_order="ymd")[1].time == 27


def test_a_saved_table_gives_what_a_clean_one_does(read, tmp_path, caplog):
    for name in ("a 1", "a 2", "b 1"):
        np.save(tmp_path / f"{name}.npy", np.full((4, 4), int(name[-1])))
    text = "\ufeffWounds, 2024\r\r"
    text += "\tMouse\tVISIT\tArea\tGroup\r\ta\t1\t2,5\tx\r\r\ta\t2\t1,5\tx\r\tb\t1\tNA\ty\r\tb\t2\t1\ty\r"
    rows = read(text, subject_column="mouse", time_column="visit", measure="area", image_pattern="{Mouse} {visit}.npy")
    found = [(row.subject, row.time, row.measure, row.group, row.image()[0, 0]) for row in rows]
    assert found == [("a", 1, 2.5, None, 1), ("a", 2, 1.5, None, 2), ("b", 1, None, None, 1)]
    assert "1 of the table's 4 rows are left out: line 8 has no file b 2.npy." in caplog.text


def test_a_target_needs_no_time_and_rows_without_it_are_reported(read, caplog):
    rows = read("subject,image,size,cage\na,1.png,3,c\na,2.png,,c\na,3.png,5 %,c", target="Size", group_column="cage")
    assert [(row.time, row.target, row.group) for row in rows] == [(None, 3, "c"), (None, 5, "c")]
    assert "line 3 has no target" in caplog.text
    assert [row.time for row in read("subject,time,image,size\na,BL,1.png,3\na,FU,2.png,4", target="size")] == [
        None
    ] * 2


@pytest.mark.parametrize(
    ("text", "columns", "message"),
    [
        ("Patient,time,image\na,1,x", {}, "no column 'subject'. Line 1 has Patient, time, image"),
        ("subject,day,image\na,1,x", {}, "no column 'time'"),
        (timed(1, 2), {"target": "size"}, "no column 'size'"),
        (timed(1, 2), {"image_pattern": "{ID}.png"}, "no column 'ID'"),
        (timed(1, 2), {"image_pattern": "x.png"}, "names no column"),
        (timed(1, 2), {"image_pattern": "scans/{time}.png"}, "2 of its 2 rows are incomplete: line 2 has no file"),
        (timed(1, 2), {"target": "image"}, "Line 2 needs a number"),
    ],
)
def test_mistakes(read, text, columns, message):
    with pytest.raises(corelib.ChronoRegError, match=message):
        read(text, **columns)


def test_a_workbook(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Notes on each subject"])
    sheet = book.create_sheet("Visits")
    for cells in (["My study"], [], ["Subject", "Time", "Image", "Volume"]):
        sheet.append(cells)
    for day, volume in ((datetime.date(2024, 2, 1), 457), (datetime.datetime(2024, 1, 2), 1.234)):
        sheet.append([7, day, "a.png", volume])
        sheet.cell(sheet.max_row, 1).number_format = "000"
    book.save(path := tmp_path / "visits.XLSX")
    found = [(row.subject, row.time, row.target, row.line) for row in corelib.read_visits(path, target="volume")]
    assert found == [("007", 30, 457, 4), ("007", 0, 1.234, 5)]
    assert [row.subject for row in corelib.read_cohort(path)] == ["007", "007"]
    book.copy_worksheet(sheet)
    book.save(path)
    with pytest.raises(corelib.ChronoRegError, match="Several of its sheets"):
        corelib.read_visits(path)
    path.write_bytes(path.read_bytes()[:900])
    with pytest.raises(corelib.ChronoRegError, match="damaged"):
        corelib.read_visits(path)


def test_a_real_table_equals_its_clean_copy(data):
    folder = data / "longitudinal/oasis2"
    columns = {"subject_column": "Subject ID", "time_column": "MR Delay", "image_pattern": "images/{MRI ID}_axl.nii.gz"}
    saved = corelib.read_visits(folder / "demographics_as_saved.csv", measure="nWBV", **columns)
    clean = corelib.read_visits(folder / "cohort.csv", measure="nWBV")
    assert [(row.subject, row.time, row.measure) for row in saved] == [(r.subject, r.time, r.measure) for r in clean]
    assert (len(saved), np.array_equal(saved[-1].image().array, clean[-1].image().array)) == (292, True)


@pytest.mark.parametrize("encoding", ["cp1252", "mac_roman", "utf-8"])
def test_subjects_that_differ_by_an_accent_stay_apart(tmp_path, encoding):
    (tmp_path / "visits.csv").write_text("subject,time,image\nAé,0,a.png\nAè,1,b.png\n", encoding=encoding)
    assert len({visit.subject for visit in corelib.read_visits(tmp_path / "visits.csv")}) == 2

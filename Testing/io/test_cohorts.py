import numpy as np
import pytest

from corelib import ChronoRegError, Grid, Volume, read_cohort, write_volume

CLEAN = "subject,image,label,split\n007,scans/a.nrrd,scans/b c.nrrd,train\nNA,scans/b c.nrrd,,test\n"


@pytest.fixture
def read(tmp_path):
    for value, name in enumerate(("a.nrrd", "b c.nrrd", "d,é.v2.nii.gz"), start=1):
        write_volume(
            Volume(np.full((2, 2, 2), value), Grid(shape=(2, 2, 2), spacing_mm=(1, 1, 1))), tmp_path / "scans" / name
        )

    def content(text, encoding="utf-8", **options):
        (tmp_path / "cohort.csv").write_bytes(text.encode(encoding))
        return [
            (row.subject, row.image().array.max(), row.label and row.label().array.max(), row.split)
            for row in read_cohort(tmp_path / "cohort.csv", **options)
        ]

    return content


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace(",", ";").replace("\n", "\r\n"),
        CLEAN.replace(",", "\t").replace("/", "\\"),
        "\N{BYTE ORDER MARK}" + CLEAN.replace("subject,image", " Subject , IMAGE "),
        "Image\nOur study; May, 2024\n\n" + CLEAN.replace("\n", "\n,,,\n\n"),
        CLEAN.replace("\n", ",,\n").replace("007", '"007"'),
        CLEAN.replace("\nNA", "\nsubject,image,label,split\nNA"),
    ],
)
def test_tables_as_people_save_them(read, text):
    assert read(text) == [("007", 1, 2, "train"), ("NA", 2, None, "test")]


def test_other_column_names_and_a_lone_column(read):
    assert read("T1 file;Patient_ID\nscans/d,é.v2.nii.gz;#1", image_column="t1_file", subject_column="patient id") == [
        ("#1", 3, None, None)
    ]
    assert read("image\nscans/d,é.v2.nii.gz") == [("line 2", 3, None, None)]


def test_what_is_left_out_is_reported(read, caplog):
    assert (read("# " + CLEAN), caplog.text) == (read(CLEAN), "")
    assert read(CLEAN.replace("007", "#007")) == [("NA", 2, None, "test")]
    read(CLEAN.replace("subject", "Subject ID").replace("split", "set"))
    assert "left out: 2." in caplog.messages[0]
    assert "not used: Subject ID, set. If one is meant, name it with --subject-column or --split-column" in caplog.text


def test_a_folder_of_scans(read, tmp_path):
    (tmp_path / "scans/notes.txt").touch()
    rows = read_cohort(tmp_path / "scans")
    assert [(row.subject, row.image().array.max()) for row in rows] == [("a", 1), ("b c", 2), ("d,é.v2", 3)]
    (tmp_path / "scans/a_Seg.nrrd").touch()
    with pytest.raises(ChronoRegError, match="seems to be a label map"):
        read_cohort(tmp_path / "scans")


def test_a_folder_of_dicom_series_shows_no_names(awkward, tmp_path):
    write_volume(Volume(awkward.array.astype(np.int16), awkward.grid), tmp_path / "Doe^Jane", dicom_modality="MR")
    assert [(row.subject, row.image().array.size) for row in read_cohort(tmp_path)] == [
        ("series 1", awkward.array.size)
    ]


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("subject,scan\n1,a.nrrd", {}, "no column 'image'"),
        (CLEAN, {"encoding": "utf-16"}, "in UTF-8"),
        ("image\nscans/d,é.v2.nii.gz", {"encoding": "cp1252"}, "Save the table as CSV UTF-8"),
        (CLEAN, {"label_column": "mask"}, "no column 'mask'. Line 1 has subject, image, label, split"),
        ("image,Image\na,b", {}, "2 columns named"),
        (CLEAN.replace("train", '"train'), {}, "A quote near line 2 is not closed"),
        ("image\n~nobody.nrrd", {}, "no such file"),
        ("subject,image\n", {}, "no rows"),
        ("subject,image\n1,", {}, "names no image"),
        ("subject,image\n1,scans/d,é.v2.nii.gz", {}, "more cells than the header"),
    ],
)
def test_faults_are_named(read, text, options, message):
    with pytest.raises(ChronoRegError, match=message):
        read(text, **options)

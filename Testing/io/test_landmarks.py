import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from corelib import ChronoRegError, Grid, Landmarks, read_landmarks, read_volume, write_landmarks
from Testing.scenes import awkward_grid, interior_points

POINTS = [[1.5, -20.25, -1204.5], [30, 4, -1190.75]]
GRID = Grid(shape=(50, 50, 50), spacing_mm=(2, 2, 2), origin_mm=(-10, -60, -1250))


@pytest.fixture
def read(tmp_path):
    def read_text(text, name="points.csv", encoding="utf-8", **options):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return read_landmarks(tmp_path / name, **options)

    return read_text


@pytest.mark.parametrize(
    "text",
    [
        "x,y,z\n1.5,-20.25,-1204.5\n30,4,-1190.75\n",
        "\ufeffX;Y;Z\r\n1,5;-20,25;-1204,5\r\n30;4;-1190,75\r\n;;\r\n",
        "1,5;-20,25;-1204,5\n30;4;-1190,75",
        "1,5 -20,25 -1204,5\n30 4 -1190,75",
        '"x","y","z"\r"1,5","-20,25","-1.204,5"\r"30","4","-1.190,75"',
        'x,y,z\n1.5,-20.25,"-1,204.5"\n30,4,"-1,190.75"',
        "sep=;\nx;y;z\n1.5;\N{MINUS SIGN}20.25;-1204.5\n30;4;-1190.75",
        "Patient 7,2024,3\n\n,Name,Z (mm),Y (mm),X (mm),Score\n,a,-1204.5,-20.25,1.5,3\n,,,,,\n,b,-1190.75,4,30,",
        "Landmarks of the baseline\n1.5\t-20.25\t-1204.5\t\n\n3e1\t+4\t-1190.75\t\n",
        "# x y z\n  1.5   -20.25 -1204.5\n 30     4    -1190.75 \n",
        "#Z Y X\n-1204.5\t-20.25\t1.5\n-1190.75\t4\t30",
        "Table of x y z for one scan\n1.5,-20.25,-1204.5\n30,4,-1190.75",
        "#,x,y,z\n7,1.5,-20.25,-1204.5\n9,30,4,-1190.75",
        "name,x,y,z\na,1.5,-20.25,-1204.5\nb,30,4,-1190.75\nTotal,31.5,-16.25,-2395.25",
        "1, 1.5, -20.25, -1204.5\n2, 30, 4, -1190.75",
        "left apex,1.5,-20.25,-1204.5\nright apex,30,4,-1190.75",
        "id,pos_x,pos_y,pos_z\n#1,1.5,-20.25,-1204.5\n#2,30,4,-1190.75",
        "label,r,a,s,defined\nF1,-1.5,20.25,-1204.5,1\nF2,-30,-4,-1190.75,1",
        "x_RAS,y_RAS,z_RAS\n-1.5,20.25,-1204.5\n-30,-4,-1190.75",
        "x,y,z\n-1.5,20.25,-1204.5\n-30,-4,-1190.75",
        "POINT\r\n2\r\n1.5 -20.25 -1204.5\r\n30 4 -1190.75\r\n\r\n",
        "index\n2\n5.75 19.875 22.75\n20 32 29.625",
    ],
)
def test_tables_as_people_save_them(read, text):
    assert_allclose(read(text, grid=GRID).points_mm, POINTS)


def test_labels_stay_text_and_another_encoding_does_not_touch_the_numbers(read):
    points = read("label;l;p;s\n007;1;2;3\nNA;4;5;6\nLäsion;7;8;9", encoding="cp1252")
    assert points.labels[:2] == ("007", "NA")
    assert points.points_mm[2].tolist() == [7, 8, 9]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no points"),
        ("x,y,z\n", "no points"),
        ("l,p,s\n1,2,3\n4,,6", "Line 3 needs a number"),
        ("l,p,s\n1,2,3\n4,NaN,6", "Line 3 needs a number"),
        ("l,p,s\n1,,\n4,5,6", "Line 2 needs a number"),
        ("1,,\n4,5,6", "Line 1 needs a number"),
        ("#DIV/0!,2,3\n4,5,6", "Line 1 needs a number"),
        ("1 2 3\n4 5", "Line 2 needs a number"),
        ("l;p;s\n1,5;2;3\n4.5;5;6", "mixes decimal"),
        ("l;p;s\n1,500;2;3\n4.500;5;6", "decimal mark is unclear"),
        ("1,2,3,4,5,6\n7,8,9,1,2,3", "6 columns"),
        ("fixed x,fixed y,moving x,moving y\n1,2,3,4", "twice"),
        ("x (cm),y (cm),z (cm)\n1,2,3", "in cm"),
        ("point\n3\n1 2 3\n4 5 6", "announces 3 points, but 2 follow"),
        ("l,p\n1,2", "2 coordinates, but the image is 3D"),
        ("10,20,30\n11,21,31", "--landmark-coordinates.*index0.*index1"),
    ],
)
def test_what_is_broken_or_ambiguous_is_refused_with_its_cause(read, text, cause):
    with pytest.raises(ChronoRegError, match=rf"points\.csv: .*{cause}"):
        read(text, grid=GRID)


def test_utf16_and_too_many_rows_are_refused(read):
    with pytest.raises(ChronoRegError, match="UTF-8"):
        read("l,p,s\n1,2,3", encoding="utf-16")
    with pytest.raises(ChronoRegError, match="limit of 1,000,000"):
        read("1 2 3\n" * 1_000_010)


@pytest.mark.parametrize("coordinates", ["lps", "ras", "index0", "index1", "image-mm"])
def test_each_kind_of_coordinates_on_an_oblique_grid(read, coordinates):
    grid = awkward_grid()
    points = interior_points(grid, 5)
    indices = np.linalg.solve(grid.direction, (points - grid.origin_mm).T).T / grid.spacing_mm
    numbers = {
        "lps": points,
        "ras": points * (-1, -1, 1),
        "index0": indices,
        "index1": indices + 1,
        "image-mm": indices * grid.spacing_mm,
    }
    text = "\n".join(" ".join(map(str, row)) for row in numbers[coordinates])
    assert_allclose(read(text, grid=grid, coordinates=coordinates).points_mm, points)


def test_a_files_own_header_wins_over_the_option(read):
    assert read("point\n1\n1 2 3", coordinates="ras").points_mm.tolist() == [[1, 2, 3]]


def test_markups_in_ras_and_micrometres_and_points_never_placed(read):
    point = {"label": "a", "position": [1000, 2000, 3000]}
    markup = {"coordinateSystem": "RAS", "coordinateUnits": "um", "controlPoints": [point]}
    assert_allclose(read(json.dumps({"markups": [markup]}), "a.mrk.json").points_mm, [[-1, -2, 3]])
    point["positionStatus"] = "undefined"
    with pytest.raises(ChronoRegError, match="'a' was never placed"):
        read(json.dumps({"markups": [markup]}), "a.mrk.json")
    for text in ("{", "[]", '{"markups": 3}', '{"markups": [{"controlPoints": [{}]}]}'):
        with pytest.raises(ChronoRegError, match=r"JSON|markups"):
            read(text, "a.mrk.json")


LABELS = st.text(st.sampled_from('ab 019,;"=+-#@é<\t'), min_size=1, max_size=8).map(str.strip)
ROWS = st.tuples(LABELS, st.lists(st.floats(-2000, 2000), min_size=3, max_size=3))


@settings(max_examples=60, deadline=None, derandomize=True)
@given(rows=st.lists(ROWS, min_size=1, max_size=5))
@pytest.mark.parametrize("suffix", [".mrk.json", ".fcsv", ".csv", ".txt"])
def test_what_is_written_is_read_back_exactly(tmp_path_factory, suffix, rows):
    path = tmp_path_factory.getbasetemp() / f"points{suffix}"
    written = Landmarks([point for _, point in rows], labels=[label for label, _ in rows])
    write_landmarks(written, path)
    assert np.array_equal(read_landmarks(path).points_mm, written.points_mm)
    assert suffix == ".txt" or read_landmarks(path).labels == written.labels


@pytest.mark.parametrize("suffix", [".mrk.json", ".fcsv", ".csv", ".txt"])
def test_2d_points_survive(tmp_path, suffix):
    write_landmarks(Landmarks([[1.5, 2], [3, 4]]), tmp_path / f"p{suffix}")
    points = read_landmarks(tmp_path / f"p{suffix}", grid=Grid(shape=(9, 9), spacing_mm=(1, 1)))
    assert points.points_mm.tolist() == [[1.5, 2], [3, 4]]


def test_a_label_cannot_become_a_formula(tmp_path):
    write_landmarks(Landmarks([[-1, 2, 3]], labels=["=1+1"]), tmp_path / "p.csv")
    assert (tmp_path / "p.csv").read_text().splitlines()[1] == "'=1+1,-1.0,2.0,3.0"


def test_the_same_points_agree_in_old_ras_and_new_lps_files(data):
    old, new = (
        read_landmarks(data / "landmark-formats" / name)
        for name in ("same-points-ras.fcsv", "same-points-lps.mrk.json")
    )
    assert_allclose(old.points_mm, new.points_mm, atol=1e-3)
    assert old.labels == new.labels


@pytest.mark.parametrize(("name", "count"), [("slicer3.fcsv", 56), ("slicer4-ras.fcsv", 2), ("plastimatch.fcsv", 4)])
def test_old_fcsv_files_are_ras(data, name, count):
    path = data / "landmark-formats" / name
    assert_allclose(read_landmarks(path).points_mm, np.loadtxt(path, delimiter=",", usecols=(1, 2, 3)) * (-1, -1, 1))
    assert len(read_landmarks(path)) == count


def test_dirlab_indices_land_on_the_points_that_they_were_made_from(data):
    grid = read_volume(data / "lung/breathing-pair/exhale_lungs.nrrd").grid
    indexed = read_landmarks(data / "landmark-formats/dirlab-style_300_T50_xyz.txt", grid=grid)
    assert_allclose(
        indexed.points_mm, read_landmarks(data / "lung/breathing-pair/exhale_points.txt").points_mm, atol=1e-2
    )


def test_learn2reg_popi_and_elastix_index_files(data):
    folder = data / "landmark-formats"
    lungs = read_volume(folder / "learn2reg_lungs.nii.gz")
    points = read_landmarks(folder / "learn2reg.csv", grid=lungs.grid, coordinates="index0").points_mm
    assert lungs.array[tuple(lungs.grid.to_index(points).round().astype(int).T[::-1])].mean() > 0.9
    popi = read_landmarks(folder / "popi.pts", grid=GRID, coordinates="image-mm").points_mm
    assert_allclose(popi, np.loadtxt(folder / "popi.pts") + GRID.origin_mm)
    elastix = read_landmarks(folder / "elastix-index.txt", grid=GRID).points_mm
    assert_allclose(elastix, 2 * np.loadtxt(folder / "elastix-index.txt", skiprows=2) + GRID.origin_mm)
    for name, grid in (("learn2reg.csv", lungs.grid), ("popi.pts", None)):
        with pytest.raises(ChronoRegError, match="--landmark-coordinates"):
            read_landmarks(folder / name, grid=grid)


@pytest.mark.parametrize("between", [",mm,mm,mm", "unit,[mm],[mm],[mm]", "# measured twice", "Left lung\n,mm,mm,mm"])
def test_a_row_below_the_header_does_not_hide_it(read, between):
    points = read(f"label,z,y,x\n{between}\nA,20,10,40\nB,5,6,7\n", coordinates="lps")
    assert (points.points_mm.tolist(), list(points.labels)) == ([[40, 10, 20], [7, 6, 5]], ["A", "B"])


@pytest.mark.parametrize(("between", "cause"), [(",cm,cm,cm", "in cm"), ("A,,,", "Line 2"), ("A,1,NaN,", "Line 2")])
def test_other_units_and_a_broken_first_point_are_no_remarks(read, between, cause):
    with pytest.raises(ChronoRegError, match=cause):
        read(f"label,z,y,x\n{between}\nB,5,6,7\n", coordinates="lps")


@pytest.mark.parametrize("text", ["label,l,p,s\nA\r,1,2,3\r\r\nB,4,5,6\n", "label,l,p,s\rA,1,2,3\rB,4,5,6\r"])
def test_carriage_returns(read, text):
    assert (read(text).points_mm.tolist(), list(read(text).labels)) == ([[1, 2, 3], [4, 5, 6]], ["A", "B"])


def test_transformixs_output_is_where_the_points_went(read):
    line = "Point\t0\t; InputIndex = [ 1 2 3 ]\t; InputPoint = [ 4 5 6 ]\t; OutputPoint = [ 7.5 -8 9 ]\t; Deformation"
    assert read(line, "outputpoints.txt", coordinates="ras").points_mm.tolist() == [[7.5, -8, 9]]
    with pytest.raises(ChronoRegError, match="Line 2"):
        read(f"{line}\n{line[:60]}", "outputpoints.txt")

"""The viewer in a real browser. Markers lie at known points, and SimpleITK says where the images' corners are."""

import itertools
import re

import numpy as np
import pytest
import SimpleITK as sitk
from numpy.testing import assert_allclose

from corelib import Grid, Volume
from corelib.geometry.grid import centred_grid, grid_in_3d, voxel_centres_mm
from corelib.geometry.structures import Structure, boxed
from corelib.reports.pages import page
from corelib.reports.viewer import slice_viewer
from Testing.scenes import awkward_grid, rotation

OBLIQUE = awkward_grid()
MIDDLE = OBLIQUE.centre_mm
TARGET, OTHER = MIDDLE + (14, -9, 11), MIDDLE + (-10, 12, -8)
# Prone and feet first, with its slices stored as sagittal ones; and large enough to be coarsened.
LARGE = centred_grid(MIDDLE, np.array([56, 60, 64]), np.array([0.8, 0.8, 1]), np.eye(3)[::-1] * (-1, -1, 1))
FLAT = centred_grid(MIDDLE[:2], np.array([90, 70]), np.array([0.7, 1.1]), rotation(0, 0, 25)[:2, :2] * (1, -1))
SHEARED = centred_grid(
    MIDDLE, np.full(3, 80), np.array([1.5, 1.5, 3]), np.array([[1, 0, 0], [0, 0.9, 0], [0, 0.436, 1]])
)
GRIDS = {"oblique": OBLIQUE, "large": LARGE, "flat": FLAT, "sheared": SHEARED}
# The world's axes that run across and down each pane, as a radiologist has them, and the sign of the second.
PANES = {"Axial": (0, 1, 1), "Coronal": (0, 2, -1), "Sagittal": (1, 2, -1)}
CYAN = (0, 255, 255)
NAME = "GTV </script><b>"


def ball(grid, centre_mm, radius_mm):
    distances = np.linalg.norm(voxel_centres_mm(grid) - centre_mm[: grid.ndim], axis=-1)
    return np.clip(0.5 + (radius_mm - distances) / 3, 0, 1).astype(np.float32)


def viewer_on(grid):
    # The second image and the dose have grids of their own.
    plain = centred_grid(MIDDLE[: grid.ndim], np.full(grid.ndim, 70), np.full(grid.ndim, 2), np.eye(grid.ndim))
    coverage = boxed(ball(grid, TARGET, 9).reshape(grid_in_3d(grid).shape), grid_in_3d(grid))
    target = Structure(name=NAME, number=1, colour=(0, 1, 1), coverage=coverage)
    images = [("One", Volume(ball(grid, TARGET, 5), grid)), ("Two", Volume(ball(plain, OTHER, 5), plain))]
    dose = "Dose, Gy", Volume(60 * ball(plain, TARGET, 14) * (voxel_centres_mm(plain)[..., 0] > TARGET[0]), plain)
    return slice_viewer(images, structures=[target], dose=dose if grid is OBLIQUE else None)


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        for name in ("_WHOLE_VOXELS", "_FOCUS_VOXELS"):
            patch.setattr(f"corelib.reports.viewer_layers.{name}", (8e4, 8e4))
        viewers = "".join(f'<div id="{name}">{viewer_on(grid)}</div>' for name, grid in GRIDS.items())
    assert "they keep their own voxels" in viewers
    path = tmp_path_factory.mktemp("viewers") / "report.html"
    path.write_text(page("page.html").replace("</h1>", f"</h1>{viewers}"), encoding="utf-8")
    return path


@pytest.fixture(scope="module")
def opened(tab, report):
    tab.open(report)
    return tab


class Pane:
    """Unzoomed, it is a square round the middle of the image's bounding box."""

    def __init__(self, tab, name, view):
        self.tab, self.viewer, grid = tab, f"#{name}", GRIDS[name]
        self.figure = f"#{name} .pane:nth-child({list(PANES).index(view) + 1})"
        self.canvas, (*self.axes, self.sign) = f"{self.figure} canvas", PANES[view]
        image = sitk.Image(grid.shape[::-1], sitk.sitkUInt8)
        image.SetOrigin(grid.origin_mm.tolist())
        image.SetSpacing(grid.spacing_mm.tolist())
        image.SetDirection(grid.direction.ravel().tolist())
        faces = itertools.product(*((-0.5, side - 0.5) for side in image.GetSize()))
        corners = np.array(list(map(image.TransformContinuousIndexToPhysicalPoint, faces)))[:, self.axes]
        self.middle, self.width_mm = corners.mean(axis=0), np.ptp(corners, axis=0).max()

    def points_mm(self, is_wanted):
        pixels = self.tab.canvas(self.canvas)
        places = (np.argwhere(is_wanted(pixels))[:, ::-1] + 0.5) / len(pixels) - 0.5
        return self.middle + places * self.width_mm * (1, self.sign)

    def click(self, point_mm):
        self.tab.click(self.canvas, *(0.5 + (point_mm[self.axes] - self.middle) * (1, self.sign) / self.width_mm))

    @property
    def position_mm(self):
        return float(re.search(r"= (\S+) mm", self.tab.of(f"{self.figure} figcaption", "it.textContent"))[1])


def is_bright(pixels):
    return pixels.min(axis=-1) > 128


def is_contour(pixels):
    return abs(pixels - CYAN).max(axis=-1) < 60


def is_washed_hot(pixels):
    return abs(pixels - (61, 2, 2)).max(axis=-1) < 8


def panes_of(tab, name):
    tab.click(f"#{name} [type=reset]")
    return [Pane(tab, name, view) for view in list(PANES)[: 1 if name == "flat" else 3]]


@pytest.mark.parametrize("name", GRIDS)
def test_it_opens_on_the_target_with_the_marker_and_the_contour_at_their_pixels(opened, name):
    panes = panes_of(opened, name)
    assert opened.shown(f"#{name} canvas") == len(panes)
    opened.press(f"#{name} [name=blend]", "Home")
    if name == "oblique":
        opened.click(f"#{name} [name=wash]")
    for pane, cut in zip(panes, (2, 1, 0), strict=False):
        assert name == "flat" or pane.position_mm == pytest.approx(TARGET[cut], abs=1.5)
        assert_allclose(pane.points_mm(is_bright).mean(axis=0), TARGET[pane.axes], atol=0.4)
        radii = np.linalg.norm(pane.points_mm(is_contour) - TARGET[pane.axes], axis=1)
        assert_allclose(np.percentile(radii, (1, 99)), 9, atol=0.7)


@pytest.mark.parametrize("name", ["oblique", "large"])
def test_clicking_scrolling_and_blending_lead_to_the_second_images_marker(opened, name):
    axial, coronal, sagittal = panes_of(opened, name)
    opened.press(f"#{name} [name=blend]", "End")
    assert not len(axial.points_mm(is_bright))
    axial.click(OTHER)
    assert_allclose([sagittal.position_mm, coronal.position_mm], OTHER[:2], atol=1.3)
    opening_mm = axial.position_mm
    opened.press(axial.canvas, "PageUp")
    step_mm = (axial.position_mm - opening_mm) / 10
    assert step_mm == pytest.approx(0.8, abs=0.02) if name == "large" else 1.7 < step_mm < 2.9
    opened.press(axial.canvas, "PageDown")
    opened.wheel(axial.canvas, -2)
    assert axial.position_mm == pytest.approx(opening_mm - 2 * step_mm, abs=0.11)
    slider = f"{axial.figure} input"
    opened.choose(slider, int(opened.of(slider, "it.value")) + round((OTHER[2] - axial.position_mm) / step_mm))
    assert axial.position_mm == pytest.approx(OTHER[2], abs=step_mm / 2 + 0.1)
    for pane in (axial, coronal, sagittal):
        assert_allclose(pane.points_mm(is_bright).mean(axis=0), OTHER[pane.axes], atol=0.4)
    assert Pane(opened, "sheared", "Axial").position_mm == pytest.approx(TARGET[2], abs=1.5)


def test_contours_and_the_wash_are_switched_and_the_blend_is_halfway(opened):
    axial = panes_of(opened, "oblique")[0]
    hot = axial.points_mm(is_washed_hot) - TARGET[:2]
    assert len(hot) > 100
    assert hot[:, 0].min() > 0
    assert np.linalg.norm(hot, axis=1).max() < 14
    for switch, is_drawn in (("[name=wash]", is_washed_hot), ("[name=contours]", is_contour)):
        opened.click(f"#oblique {switch}")
        assert not len(axial.points_mm(is_drawn))
    assert opened.canvas(axial.canvas).min(axis=-1).max() == pytest.approx(128, abs=3)
    opened.click("#oblique [name=contours]")
    assert len(axial.points_mm(is_contour))
    opened.click("#oblique .legend input")
    assert not len(axial.points_mm(is_contour))
    assert opened.of("#oblique .legend label", "it.textContent") == NAME
    assert opened.of("#oblique .scale", "it.textContent") == "0102030405060"


def test_it_is_silent_and_offline_and_without_scripts_the_slices_still_show(opened, report):
    assert (opened.complaints, opened.requests, opened.shown("img")) == ([], [report.as_uri()], 0)
    try:
        opened.open(report, scripts=False)
        assert opened.shown("canvas, input, select, button") == 0
        assert (opened.shown("#oblique img") >= 2, opened.shown(".legend label")) == (True, len(GRIDS))
    finally:
        opened.open(report)


def test_a_padded_ct_keeps_its_hounsfield_units_in_a_window_and_a_checkerboard_has_both(tab, report, tmp_path):
    grid = Grid(shape=(64, 64), spacing_mm=(1, 1))
    bands = np.repeat([-1500, -1000, -60, 140, 140, 900, 900, 900], 8) + np.zeros(grid.shape)
    viewer = slice_viewer([("One", Volume(bands, grid)), ("Two", Volume(bands.T, grid))])
    (path := tmp_path / "ct.html").write_text(page("page.html").replace("</h1>", f"</h1>{viewer}"), encoding="utf-8")
    try:
        tab.open(path)
        tab.choose("[name=window]", "-160,240")
        tab.choose("[name=mode]", "Checkerboard")
        squares = tab.canvas("canvas")[56::112, 56::112, 0]
    finally:
        tab.open(report)
    expected = np.where(np.indices((8, 8)).sum(axis=0) % 2, bands.T[::8, ::8], bands[::8, ::8])
    assert_allclose(squares, 255 * ((expected + 160) / 400).clip(0, 1), atol=5)

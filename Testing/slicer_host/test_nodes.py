"""Conversions, judged by Slicer's own readers and transforms."""

import numpy as np
import pytest
import slicer
import vtk
from numpy.testing import assert_allclose, assert_array_equal

import corelib
from corelib.geometry.grid import voxel_centres_mm
from corelib.preprocessing.intensities import mask_on
from corelib.slicer_host.volumes import landmarks_from_node, structures_from_node, volume_from_node
from Testing.scenes import interior_points, pattern, rotation, swirl
from Testing.slicer_host.conftest import markups_node, scene_content, volume_node
from Testing.slides import Cylinder, Sphere


def under_linear(node, turn=None, shift=(5, -30, 12)):
    """Returns the motion in LPS."""
    turn, matrix, flip = rotation(20, 5, -12) if turn is None else turn, np.eye(4), np.diag([-1, -1, 1, 1])
    matrix[:3] = np.column_stack([turn, shift])
    parent = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLTransformNode")
    parent.SetMatrixTransformToParent(slicer.util.vtkMatrixFromArray(flip @ matrix @ flip))
    node.SetAndObserveTransformNodeID(parent.GetID())
    return lambda points: points @ turn.T + shift


def under_swirl(node, grid):
    from corelib.slicer_host.transforms import fill_transform_node

    parent, points = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLGridTransformNode"), voxel_centres_mm(grid)
    fill_transform_node(parent, corelib.DisplacementField(swirl(points) - points, grid))
    node.SetAndObserveTransformNodeID(parent.GetID())


def test_a_file_that_slicer_loads_has_each_value_in_its_place(awkward, tmp_path):
    corelib.write_volume(awkward, tmp_path / "scan.nrrd")
    node = slicer.modules.volumes.logic().AddArchetypeVolume(str(tmp_path / "scan.nrrd"), "scan", 0)
    volume = volume_from_node(node)
    assert_allclose(volume.array, pattern(voxel_centres_mm(volume.grid)), atol=0.05)


def test_a_linear_parent_moves_the_grid_and_the_points(awkward):
    node, points = volume_node(awkward), interior_points(awkward.grid, 5)
    motion, markups = under_linear(node), markups_node(points)
    markups.SetAndObserveTransformNodeID(node.GetTransformNodeID())
    volume = volume_from_node(node)
    assert_array_equal(volume.array, awkward.array)
    assert_allclose(voxel_centres_mm(volume.grid), motion(voxel_centres_mm(awkward.grid)), atol=1e-6)
    assert_allclose(landmarks_from_node(markups).points_mm, motion(points), atol=1e-6)


def test_a_warping_parent_is_applied_to_a_copy(awkward):
    node = volume_node(awkward)
    under_swirl(node, awkward.grid)
    before, volume = scene_content(), volume_from_node(node)
    points = voxel_centres_mm(volume.grid)
    inner = np.linalg.norm(points - awkward.grid.centre_mm, axis=-1) < 30
    assert (
        abs(volume.array - pattern(swirl(points)))[inner].mean() < abs(volume.array - pattern(points))[inner].mean() / 8
    )
    assert_array_equal(slicer.util.arrayFromVolume(node), awkward.array)
    assert scene_content() == before


@pytest.mark.parametrize("body", [Cylinder(width_mm=4), Sphere(width_mm=6)], ids=["cylinder", "sphere"])
def test_a_transform_node_slides_as_the_field_does_both_ways(body):
    from corelib.slicer_host.transforms import FLIP, fill_transform_node

    def through(transform, points):
        return FLIP * [transform.TransformPoint(point) for point in FLIP * points]

    node, field = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLGridTransformNode"), body.field()
    fill_transform_node(node, field)
    points = np.random.default_rng(0).uniform(-55, 55, (2000, 3))
    # Cubic interpolation would overshoot at the surface.
    assert_allclose(through(node.GetTransformFromParent(), points), field.to_moving(points), atol=0.01)
    clear = points[abs(body.depth_mm(points)) > body.width_mm / 2 + 4]
    assert_allclose(through(node.GetTransformToParent(), body.moved(clear)), clear, atol=0.05)


def test_a_segmentation_gives_its_visible_segments(awkward):
    labels = np.zeros(awkward.grid.shape, np.uint8)
    labels[3:9, 5:20, 7:15], labels[12:20, 8:30, 25:40], labels[22:25, 2:6, 2:6] = 1, 2, 3
    source = volume_node(corelib.Volume(labels, awkward.grid), kind="vtkMRMLLabelMapVolumeNode")
    node = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLSegmentationNode", "Lungs")
    node.CreateDefaultDisplayNodes()
    slicer.modules.segmentations.logic().ImportLabelmapToSegmentationNode(source, node)
    node.GetDisplayNode().SetSegmentVisibility(node.GetSegmentation().GetNthSegmentID(2), False)
    under_linear(source)
    node.SetAndObserveTransformNodeID(source.GetTransformNodeID())
    mask = volume_from_node(node)
    assert_array_equal(mask_on(volume_from_node(source).grid, mask, "fixed"), np.isin(labels, (1, 2)))
    assert np.bincount(mask.array.ravel())[1:].tolist() == np.bincount(labels.ravel())[1:3].tolist()
    node.GetDisplayNode().SetAllSegmentsVisibility(False)
    with pytest.raises(corelib.ChronoRegError, match="'Lungs' has no visible segment"):
        volume_from_node(node)


def test_unusable_nodes_are_named():
    add = slicer.mrmlScene.AddNewNodeByClass
    colour, points = add("vtkMRMLVectorVolumeNode", "photo"), markups_node(np.eye(3), "P")
    slicer.util.updateVolumeFromArray(colour, np.zeros((4, 4, 4, 3), np.uint8))
    points.UnsetNthControlPointPosition(1)
    for convert, node, message in (
        (volume_from_node, add("vtkMRMLScalarVolumeNode", "new"), "'new' is empty"),
        (volume_from_node, colour, "several values per voxel"),
        (volume_from_node, points, "'P' is not a volume"),
        (volume_from_node, None, "None is not a volume"),
        (landmarks_from_node, points, "of 'P' is not placed"),
        (landmarks_from_node, add("vtkMRMLMarkupsFiducialNode"), "has no points"),
    ):
        with pytest.raises(corelib.ChronoRegError, match=message):
            convert(node)


def test_surfaces_are_converted_once_and_may_overlap(monkeypatch):
    node = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLSegmentationNode")
    node.CreateDefaultDisplayNodes()
    node.SetSourceRepresentationToClosedSurface()
    for number in range(4):
        ball = vtk.vtkSphereSource(center=(8 * number, 0, 0), radius=10, theta_resolution=60, phi_resolution=60)
        ball.Update()
        name = node.AddSegmentFromClosedSurfaceRepresentation(ball.GetOutput(), f"ball {number}")
    node.GetDisplayNode().SetSegmentVisibility(name, False)
    copies, kind = [], slicer.vtkMRMLSegmentationNode
    monkeypatch.setattr(slicer, kind.__name__, lambda: copies.append(kind()) or copies[-1])
    structures = structures_from_node(node)
    assert [copy.GetSegmentation().GetNumberOfSegments() for copy in copies] == [3]
    assert [own.name for own in structures] == ["ball 0", "ball 1", "ball 2"]
    assert_allclose([own.millilitres for own in structures], 4 / 3 * np.pi, rtol=0.02)
    assert not node.GetSegmentation().ContainsRepresentation("Binary labelmap")

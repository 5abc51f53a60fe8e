"""Fields and matrices as transform nodes. A field's direction is what Slicer calls FromParent."""

import math
from typing import Any

import numpy as np
import slicer
import vtk
from vtk.util import numpy_support

from corelib.errors import ChronoRegError
from corelib.geometry import DisplacementField, Grid
from corelib.geometry.arrays import Doubles, apply_affine
from corelib.geometry.field import adopt_field, components_of
from corelib.geometry.grid import slabs_mm, voxel_centres_mm
from corelib.io.flipping import flipped_axes
from corelib.slicer_host.interpolation import keep_linear

FLIP = np.array([-1.0, -1.0, 1.0])
"""Turns LPS into RAS, and back."""
_SIGNS = np.outer([*FLIP, 1], [*FLIP, 1])


def to_world(node: Any) -> Any:
    """A copy of the node's transforms, which later changes to the scene do not reach, or None."""
    if not node.GetParentTransformNode():
        return None
    live, copy = vtk.vtkGeneralTransform(), vtk.vtkGeneralTransform()
    node.GetParentTransformNode().GetTransformToWorld(live)
    slicer.vtkMRMLTransformNode.DeepCopyTransform(copy, live)
    return copy


def nowhere(node: Any) -> None:
    """In place of `to_world`, it takes a node in its own coordinates."""


def fill_transform_node(node: Any, field: DisplacementField, moving_to_world: Any = None) -> None:
    """With the moving volume's own transform, the node includes that, and so can take its place."""
    grid, values = field.grid, vtk.vtkFloatArray()
    values.SetNumberOfComponents(3)
    values.SetNumberOfTuples(math.prod(grid.shape))
    # Filled in place, since the user is waiting.
    vectors = numpy_support.vtk_to_numpy(values)
    for axis, component in enumerate(components_of(field)):
        np.multiply(component.ravel(), np.float32(FLIP[axis]), out=vectors[:, axis])
    if moving_to_world:
        starts, world, local = (FLIP * voxel_centres_mm(grid)).reshape(-1, 3), vtk.vtkPoints(), vtk.vtkPoints()
        world.SetData(numpy_support.numpy_to_vtk(starts + vectors, deep=True))
        local.SetDataTypeToDouble()
        moving_to_world.GetInverse().TransformPoints(world, local)
        vectors[:] = numpy_support.vtk_to_numpy(local.GetData()) - starts
    image, axes, transform = vtk.vtkImageData(), np.eye(4), slicer.vtkOrientedGridTransform()
    image.SetDimensions(grid.shape[::-1])
    image.SetSpacing(grid.spacing_mm)
    image.SetOrigin(FLIP * grid.origin_mm)
    image.GetPointData().SetScalars(values)
    axes[:3, :3] = FLIP[:, None] * grid.direction
    transform.SetGridDirectionMatrix(slicer.util.vtkMatrixFromArray(axes))
    transform.SetDisplacementGridData(image)
    node.SetAndObserveTransformFromParent(transform)
    keep_linear(node)


def field_from_node(node: Any, grid: Grid, initial_matrix: Any) -> DisplacementField:
    """Of a node that one of the `fill_` functions filled for this grid. A linear one is its `initial_matrix`."""
    components, matrix = np.empty((3, *grid.shape), np.float32), np.eye(4) if initial_matrix is None else initial_matrix
    if node.IsLinear():
        for part, points in slabs_mm(grid):
            components[:, part] = np.moveaxis(apply_affine(matrix, points) - points, -1, 0)
        return adopt_field(components, grid, matrix)
    transform = node.GetTransformFromParentAs("vtkOrientedGridTransform", False, True)
    image, axes = transform and transform.GetDisplacementGrid(), None
    if image:
        direction = FLIP[:, None] * slicer.util.arrayFromVTKMatrix(transform.GetGridDirectionMatrix())[:3, :3]
        shape, origin = image.GetDimensions()[::-1], FLIP * image.GetOrigin()
        axes = flipped_axes(
            Grid(shape=shape, spacing_mm=image.GetSpacing(), origin_mm=origin, direction=direction), grid
        )
    if axes is None:
        raise ChronoRegError(f"'{node.GetName()}' no longer holds this result's field.", "Register again.")
    vectors = np.flip(numpy_support.vtk_to_numpy(image.GetPointData().GetScalars()).reshape(*grid.shape, 3), axes)
    for axis, sign in enumerate(FLIP):
        np.multiply(vectors[..., axis], sign, out=components[axis], casting="unsafe")
    return adopt_field(components, grid, matrix)


def probed(node: Any, grid: Grid) -> list[tuple[float, ...]]:
    """Where it takes a few of the grid's voxels. That tells whether it is still the same transform."""
    indices = np.round(np.outer((0.3, 0.5, 0.7), np.array(grid.shape[::-1]) - 1))
    points = [grid.to_world([indices[x, 0], indices[y, 1], indices[z, 2]]) for x, y, z in np.ndindex(3, 3, 3)]
    return [node.GetTransformFromParent().TransformPoint(FLIP * point) for point in points]


def linear_matrix(transform: Any) -> Doubles | None:
    """In LPS. None if it warps."""
    linear = vtk.vtkTransform()
    if transform and not slicer.vtkMRMLTransformNode.IsGeneralTransformLinear(transform, linear):
        return None
    return _SIGNS * slicer.util.arrayFromVTKMatrix(linear.GetMatrix())


def fill_linear_node(node: Any, matrix: Doubles) -> None:
    """`matrix` leads from fixed to moving points, in LPS."""
    node.SetMatrixTransformToParent(slicer.util.vtkMatrixFromArray(_SIGNS * np.linalg.inv(matrix)))


def start_from_node(node: Any, fixed: Grid, moving: Any) -> Doubles | DisplacementField:
    """`node` is one to put the volume `moving` under. A job sees that volume under the transforms that it has now."""
    if not (isinstance(node, slicer.vtkMRMLNode) and node.IsA("vtkMRMLTransformNode")):
        raise ChronoRegError(f"init must be a name, a path or a transform node, not {type(node).__name__}.")
    start = vtk.vtkGeneralTransform()
    start.PostMultiply()
    if node is not moving.GetParentTransformNode():
        node.GetTransformFromWorld(from_world := vtk.vtkGeneralTransform())
        for step in filter(None, (from_world, to_world(moving))):
            start.Concatenate(step)
    if (matrix := linear_matrix(start)) is not None:
        return matrix
    points, before, after = FLIP * voxel_centres_mm(fixed), vtk.vtkPoints(), vtk.vtkPoints()
    before.SetData(numpy_support.numpy_to_vtk(points.reshape(-1, 3), deep=True))
    after.SetDataTypeToDouble()
    start.TransformPoints(before, after)
    return DisplacementField(FLIP * (numpy_support.vtk_to_numpy(after.GetData()).reshape(points.shape) - points), fixed)

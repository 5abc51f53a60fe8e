"""The result of a registration: where each point of the fixed image lies in the moving one."""

from __future__ import annotations

import logging
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from corelib.errors import ChronoRegError
from corelib.geometry.arrays import (
    Doubles,
    affine,
    affine_in,
    affine_in_3d,
    apply_affine,
    finite_array,
    interpolated,
    read_only,
)
from corelib.geometry.foreign import SimpleITKImage
from corelib.geometry.grid import Grid, grid_in_3d
from corelib.geometry.inverting import Residual, inverted_components, inverted_points
from corelib.geometry.labels import is_label_map, nearest_labels
from corelib.geometry.sampling import values_at_points
from corelib.geometry.volume import (
    GridLike,
    ImageLike,
    Volume,
    adopt_volume,
    grid_from,
    lowest_value,
    volume_from,
    volume_in_3d,
)
from corelib.kernels import cpu_kernels
from corelib.lazy import handed_down
from corelib.settings.checking import checked

_log = logging.getLogger(__name__)


@dataclass(frozen=True, init=False, eq=False, repr=False)
class DisplacementField:
    """`moving_point = fixed_point + u(fixed_point)`, in LPS millimetres on the fixed image's grid.

    `vectors_mm` has the shape (*grid.shape, ndim) and includes the initial alignment. `initial_matrix` is
    that alignment alone, from fixed to moving points; it maps the points that lie beyond the grid.

    >>> grid = Grid(shape=(8, 8), spacing_mm=(1, 1))
    >>> DisplacementField(np.full((8, 8, 2), 2.0), grid).to_moving([[1, 3]])
    array([[3., 5.]])
    """

    grid: Grid
    initial_matrix: Doubles
    _components: NDArray[np.float32]

    @checked
    def __init__(
        self, vectors_mm: ArrayLike, grid: Grid | Volume | SimpleITKImage, *, initial_matrix: ArrayLike | None = None
    ) -> None:
        grid = grid_from(grid, "grid")
        vectors = finite_array("vectors_mm", vectors_mm, (*grid.shape, grid.ndim), np.float32)
        components = np.zeros((3, *grid.shape), np.float32)
        components[: grid.ndim] = np.moveaxis(vectors, -1, 0)
        _fill(self, components, grid, np.eye(grid.ndim + 1) if initial_matrix is None else initial_matrix)

    def __repr__(self) -> str:
        return f"DisplacementField(shape={self.grid.shape})"

    @property
    def vectors_mm(self) -> NDArray[np.float32]:
        return np.moveaxis(self._components[: self.grid.ndim].reshape(-1, *self.grid.shape), 0, -1)

    def to_moving(self, fixed_points_mm: ArrayLike) -> Doubles:
        """Where points of the fixed image, one in each row, lie in the moving image."""
        points = finite_array("fixed_points_mm", fixed_points_mm, (None, self.grid.ndim))
        vectors = interpolated(np.moveaxis(self.vectors_mm, -1, 0), self.grid.to_index(points).T[::-1])
        inside = self.grid.contains(points)[:, None]
        return np.where(inside, points + vectors.T, apply_affine(self.initial_matrix, points))

    def to_fixed(self, moving_points_mm: ArrayLike) -> Doubles:
        """Where points of the moving image lie in the fixed image: the inverse of `to_moving`."""
        points = finite_array("moving_points_mm", moving_points_mm, (None, self.grid.ndim))
        lifted = np.pad(points, [(0, 0), (0, 3 - self.grid.ndim)])[None, :, None]
        found = inverted_points(self._components, self.grid, self.initial_matrix, lifted)[0][0, :, 0, : self.grid.ndim]
        plain = apply_affine(np.linalg.inv(self.initial_matrix), points)
        return np.where((self.grid.contains(found) | self.grid.contains(plain))[:, None], found, plain)

    @checked
    def inverse(self, moving_grid: GridLike) -> DisplacementField:
        """The field that leads back, on the grid of the moving image, which may be given. It warps fixed images."""
        return inverted(self, grid_from(moving_grid, "moving_grid"))[0]

    @checked
    def warp(self, moving: ImageLike, *, outside: float | None = None, labels: bool | None = None) -> Volume:
        """The moving image on the fixed grid, linearly interpolated, as float32.

        The result is always a Volume, also for a path or another library's image. `to_simpleitk` turns it back.
        With `labels`, each voxel gets the nearest label, in the map's own type, and by default 0 beyond it. Unless
        `labels` is given, blending what looks like a label map logs a warning.
        Voxels that map beyond the moving image get `outside`; by default, that image's lowest value.
        """
        moving = volume_from(moving, "moving")
        if moving.grid.ndim != self.grid.ndim:
            raise ChronoRegError(f"A {self.grid.ndim}D field cannot warp a {moving.grid.ndim}D image.")
        source, target, kernels = grid_in_3d(moving.grid), grid_in_3d(self.grid), cpu_kernels()
        if labels:
            vectors = np.moveaxis(self._components, 0, -1)
            return adopt_volume(
                nearest_labels(volume_in_3d(moving), target, np.eye(4), vectors, outside or 0), self.grid
            )
        if labels is None and is_label_map(moving):
            _log.warning("This looks like a label map, whose labels are being blended. Pass labels=True to keep them.")
        # Rounded so that a grid mapped onto itself is exactly the identity.
        matrix = np.round(source.world_to_index @ target.index_to_world, 9)
        warped = kernels.warp(
            kernels.upload(moving.array.reshape(1, *source.shape)),
            target.shape,
            matrix,
            field=self._components,
            vector_to_image=source.world_to_index[:3, :3],
            outside=lowest_value(moving) if outside is None else outside,
        )
        return adopt_volume(warped, self.grid)

    def jacobian(self) -> Volume:
        """Local volume in the moving image over that in the fixed image. A voxel is folded where it is not positive."""
        world_to_index = affine_in_3d(self.grid.world_to_index)[:3, :3]
        return adopt_volume(cpu_kernels().jacobian(self._components, world_to_index), self.grid)

    def to_simpleitk(self) -> Any:
        """The vectors as a `SimpleITK.Image` of float64."""
        return handed_down("field_to_simpleitk")(self)

    def to_simpleitk_transform(self) -> Any:
        """A `SimpleITK.Transform` that maps points as `to_moving` does, also beyond the grid.

        `SimpleITK.Resample(moving, fixed, transform)` then gives what `warp(moving)` does.
        """
        return handed_down("field_to_simpleitk_transform")(self)


def adopt_field(components: NDArray[np.float32], grid: Grid, initial_matrix: Doubles) -> DisplacementField:
    """A field round a stack of x, y and z components that nobody will change, without the copy."""
    field = object.__new__(DisplacementField)
    _fill(field, components, grid, initial_matrix)
    return field


def inverted(field: DisplacementField, moving: Grid) -> tuple[DisplacementField, Residual]:
    if moving.ndim != field.grid.ndim:
        raise ChronoRegError(f"A {field.grid.ndim}D field has no inverse on a {moving.ndim}D grid.")
    components, residual = inverted_components(field._components, field.grid, field.initial_matrix, moving)
    return adopt_field(components, moving, np.linalg.inv(field.initial_matrix)), residual


def field_in_3d(field: DisplacementField) -> DisplacementField:
    return adopt_field(field._components, grid_in_3d(field.grid), affine_in_3d(field.initial_matrix))


def field_on(field: DisplacementField, grid: Grid) -> DisplacementField:
    """The field on another grid, with its faces continued and with the affine matrix that fits it best."""
    source, target = grid_in_3d(field.grid), grid_in_3d(grid)
    matrix = np.round(source.world_to_index @ target.index_to_world, 9)
    components = (
        field._components if field.grid == grid else cpu_kernels().warp(field._components, target.shape, matrix)
    )
    indices = np.random.default_rng(0).integers(0, target.shape, (5000, 3))
    points = target.to_world(indices[:, ::-1]) - target.centre_mm
    fit = np.linalg.lstsq(np.c_[points, np.ones(len(points))], components[:, *indices.T].T, rcond=1e-6)[0]
    start = affine(np.eye(3) + fit[:3].T, fit[3] - target.centre_mm @ fit[:3])
    return adopt_field(components, grid, affine_in(grid.ndim, start))


def displaced(field: DisplacementField, points_mm: np.ndarray) -> np.ndarray:
    """Many 3D points of any layout. Unlike in `to_moving`, vectors are float32, and the field's faces continue."""
    return points_mm + np.moveaxis(values_at_points(field._components, grid_in_3d(field.grid), points_mm), 0, -1)


def components_of(field: DisplacementField) -> NDArray[np.float32]:
    """The field as a stack of x, y and z components on its 3D grid."""
    return field._components


def _fill(field: DisplacementField, components: NDArray[Any], grid: Grid, initial_matrix: ArrayLike) -> None:
    vars(field).update(
        grid=grid,
        initial_matrix=finite_array("initial_matrix", initial_matrix, (grid.ndim + 1, grid.ndim + 1)),
        _components=read_only(components.reshape(3, *grid_in_3d(grid).shape)),
    )

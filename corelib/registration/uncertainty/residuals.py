"""What the fixed and the warped image still say to each other, on any device."""

from dataclasses import dataclass

import numpy as np

from corelib.flow.layer import Layer, tiling_nodes
from corelib.geometry import Grid
from corelib.geometry.regridding import bands_between, coarsened, filtered, long_axes, regridded
from corelib.kernels import MULTIPLY, Kernels, Stack
from corelib.kernels.bands import pooling_band
from corelib.quality.local_correlation import local_correlation

# The calibration holds for these values, whatever the flow's parameters. Lengths are multiples of the scale.
_WINDOW, _NODE_SPACING = 2.0, 3.0
_CORRELATION_FLOOR, _CONTRAST_FLOOR = 0.01, 0.03
_WEIGHT, _OUTLIER, _SWEEPS = 3.24, 1.0, 14
_SUPPLE, _STIFF = 0.25, 0.8
_LEAST_TEXTURE = 0.003


@dataclass(frozen=True)
class Residuals:
    """`vectors` are in millimetres along the grid's axes.

    The pulls are the motions that a supple and a stiff flow would still find. The sag is how the regulariser alone
    would bend the field, where the images let it. Texture sums all directions, and looseness follows the weakest.
    """

    vectors: dict[str, Stack]
    logarithms: dict[str, Stack]
    r_squared: Stack


def residuals(
    kernels: Kernels, images: Stack, grid: Grid, scale_mm: float, deformation: Layer, *, across_contrasts: bool
) -> Residuals:
    """`images` holds both on `grid`, with NaN for no data. The results lie on the nodes of `deformation`."""
    xp, target, nodes = kernels.xp, deformation.nodes, tiling_nodes(grid, grid, _NODE_SPACING * scale_mm)
    local = local_correlation(kernels, images[:1], images[1:], grid, _WINDOW * scale_mm, _CORRELATION_FLOOR)
    gains = 1 / xp.sqrt(local.deviations * local.deviations + _CONTRAST_FLOOR**2)
    if across_contrasts:
        gains[:1] *= local.r
        gains[1:] *= xp.sqrt(local.r * local.r)
    details = filtered(kernels, gains, local.up, then=(MULTIPLY, local.details), out=local.details)
    pooling = bands_between(grid, nodes, pooling_band)
    tensor = kernels.motion_tensor(details[:1], details[1:], grid.spacing_mm, pooling, _WEIGHT, _OUTLIER)

    def on_target(stack: Stack, source: Grid = nodes) -> Stack:
        return regridded(kernels, stack, source, target)

    def moved(layer: Layer, smoothness: float) -> Stack:
        solved = layer.relaxed(layer.system(tensor, ones, smoothness, scale_mm), _SWEEPS)
        return layer.holding(solved.vectors - layer.vectors).at(target)

    still = Layer(kernels, kernels.zeros(3, *nodes.shape), nodes)
    ones = still.ones()
    vectors = {"supple pull": moved(still, _SUPPLE), "stiff pull": moved(still, _STIFF)}
    tensor[6:] = 0
    vectors["sag"] = moved(deformation.on(nodes), _STIFF)
    tensor *= np.float32(scale_mm**2)
    inverse = kernels.assemble(tensor, still.vectors, ones, np.zeros(3), _LEAST_TEXTURE)
    looseness = sum(inverse[axis : axis + 1] for axis in np.flatnonzero(long_axes(grid)).tolist())
    r_squared = on_target(local.r * local.r, coarsened(grid, _WINDOW * scale_mm))
    texture = on_target(tensor[:1] + tensor[1:2] + tensor[2:3] + _LEAST_TEXTURE)
    maps = {"mismatch": 1.003 - r_squared, "texture": texture, "looseness": on_target(looseness)}
    return Residuals(vectors, {name: xp.log(own) for name, own in maps.items()}, r_squared)

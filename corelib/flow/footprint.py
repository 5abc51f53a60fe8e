"""How much memory a flow will take, from the grids alone."""

import math

import numpy as np

from corelib.flow.feature_flow import finest_level
from corelib.geometry import Grid
from corelib.geometry.regridding import coarsened, long_axes
from corelib.settings.flow import FeatureParameters, PaperParameters

# Bytes for each voxel of the finest level, each point of its descriptor, and each node of the field.
_PAPER_BYTES = 84
_IMAGE_BYTES = 48
_DESCRIPTOR_BYTES = 240
_NODE_BYTES = 320
_PYRAMID_BYTES = 12


def paper_bytes(fixed: Grid, moving: Grid, parameters: PaperParameters) -> float:
    return (_PAPER_BYTES + _pyramid_bytes(fixed, parameters.pyramid_factor)) * math.prod(fixed.shape)


def feature_bytes(fixed: Grid, moving: Grid, parameters: FeatureParameters) -> float:
    finest, scale_mm = finest_level(fixed, moving, np.eye(4), parameters)
    return sum(
        cost * math.prod(coarsened(finest, spacing * scale_mm).shape)
        for cost, spacing in (
            (_IMAGE_BYTES + _pyramid_bytes(fixed, parameters.pyramid_factor), 0),
            (_DESCRIPTOR_BYTES, parameters.descriptor_spacing),
            (_NODE_BYTES, parameters.node_spacing),
        )
    )


def _pyramid_bytes(fixed: Grid, factor: float) -> float:
    return _PYRAMID_BYTES / (1 - factor ** -int(long_axes(fixed).sum()))

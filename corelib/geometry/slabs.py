"""Slices that need not be evenly spaced. Each stands for the slab that reaches halfway to its neighbours."""

import numpy as np

from corelib.geometry.arrays import Doubles


def slab_edges(places: Doubles, widest_gap: float = np.inf, usual_gap: float = 1.0) -> Doubles:
    """A row of the lower and the upper edge for each of the rising places. Nothing is known across a wider gap."""
    gaps = np.diff(places)
    gaps = np.where(gaps > widest_gap, usual_gap, gaps)
    gaps = np.pad(gaps, 1, "edge") if len(gaps) else np.full(2, usual_gap)
    return np.transpose([places - gaps[:-1] / 2, places + gaps[1:] / 2])


def slab_overlaps(edges: Doubles, count: int) -> Doubles:
    """How much of each of `count` slices, at 0, 1, 2 and so on, each slab fills. A slice has a row."""
    middles = np.arange(count)[:, None]
    return (np.minimum(edges[:, 1], middles + 0.5) - np.maximum(edges[:, 0], middles - 0.5)).clip(0).round(6)

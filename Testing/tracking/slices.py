"""A generated slice of a head, drawn afresh for each visit, so that no visit is a resampled copy of another."""

import numpy as np
from scipy import special

import corelib
from corelib.geometry.grid import centred_grid, voxel_centres_mm
from corelib.settings.tracking import TrackSettings
from corelib.tracking.tracking import tracked


def turn(degrees):
    angle = np.radians(degrees)
    return np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])


def visit(seed, *, discs=(), streak=False, scale=1.0, person=0, spacing_mm=1.25, moved=True):
    """Each of `discs` is a centre, a radius and an intensity. The seed sets the noise, shading, gain and position."""
    random, anatomy = np.random.default_rng(seed), np.random.default_rng(1000 + person)
    grid = centred_grid(np.zeros(2), np.array([150.0, 170.0]), np.full(2, spacing_mm), np.eye(2))
    places = voxel_centres_mm(grid)
    points = (places - moved * random.uniform(-5, 5, 2)) @ turn(moved * random.uniform(-8, 8)) / scale
    waves = np.cos(points @ anatomy.normal(0, 0.3, (2, 40)) + anatomy.uniform(0, 7, 40)).sum(axis=-1)
    values = special.ndtr((1 - np.linalg.norm(points / (56, 68), axis=-1)) * 70) * (100 + 10 * np.tanh(waves / 3))
    for centre, radius, level in discs:
        values += (level - values) * special.ndtr((radius - np.linalg.norm(points - centre, axis=-1)) / 0.8)
    values += streak * 45 * np.exp(-(((points - (5, 42)) / (14, 3)) ** 4).sum(axis=-1))
    values *= random.uniform(0.5, 2) * np.exp(places @ random.uniform(-0.003, 0.003, 2))
    return corelib.Volume(random.normal(values, 0.02 * np.median(values[values > 20])), grid)


def disc(grid, centre, radius):
    return np.linalg.norm(voxel_centres_mm(grid) - centre, axis=-1) < radius


def changes(*images, structures=()):
    return tracked(images, structures, TrackSettings(device="cpu")).changes

"""The longitudinal cohorts of the benchmark, as rows in memory."""

from dataclasses import replace
from functools import partial

import numpy as np

import corelib
from corelib.samples.tumours import moved, tumour_visits

STARMEN_SHIFT = 6.8


def starmen(data):
    """With the paper's rotation and shift. The measure is t*."""
    stored, random = dict(np.load(data / "longitudinal/starmen.npz")), np.random.default_rng(0)
    columns = (stored[name] for name in ("images", "subject", "t", "t_star", "split"))
    return [
        corelib.CohortRow(
            subject=str(subject),
            image=moved(image, random.uniform(-10, 10, (2, 2)), random.uniform(-STARMEN_SHIFT, STARMEN_SHIFT, 2)),
            time=time,
            measure=progress,
            split=split,
        )
        for image, subject, time, progress, split in zip(*columns, strict=True)
    ]


def tumours(data, dimensions, **options):
    """One tumour in each brain of ixi-2mm."""
    brains = [partial(corelib.read_volume, path) for path in sorted((data / "brain/ixi-2mm/images").iterdir())]
    return _rows(tumour_visits(len(brains), dimensions=dimensions, backgrounds=brains, **options))


def generated(count=100, **options):
    """What chronoreg generate-tumours draws by default."""
    return _rows(tumour_visits(count, **options))


def _rows(visits):
    """The measure is the tumour's radius, and the label its mask."""
    return [
        corelib.CohortRow(
            subject=own.subject,
            image=own.image,
            label=own.tumour,
            time=own.time,
            measure=own.radius_mm,
            split=own.split,
        )
        for own in visits
    ]


def oasis(data):
    return corelib.read_visits(data / "longitudinal/oasis2/cohort.csv", measure="nWBV")


def supervised(rows):
    return [replace(row, target=row.measure) for row in rows]

"""Measuring each later visit against the first."""

from collections.abc import Sequence

import numpy as np

from corelib.geometry import Volume
from corelib.geometry.structures import Structure
from corelib.geometry.volume import volume_in_3d
from corelib.progress import Progress, silent
from corelib.registration.methods import method_of
from corelib.registration.pair import ImagePair
from corelib.results.verdict import CHECK, Verdict
from corelib.settings.registration import RegistrationSettings
from corelib.settings.tracking import TrackSettings
from corelib.tracking.changes import Change, Measured, Tracked


def tracked(
    images: Sequence[Volume], structures: Sequence[Structure], settings: TrackSettings, progress: Progress = silent
) -> Tracked:
    """`structures` were drawn on the first image. Doubts about the visits are logged as warnings too."""
    first, method, changes = images[0], method_of(RegistrationSettings(device=settings.device)), []
    for image in images[1:]:
        field = method.register(ImagePair(first, image), progress).field
        growth, later = field.jacobian(), field.warp(image, labels=False)
        difference = later.array - first.array
        strength = abs(difference) / (difference.std() or 1)
        grown = volume_in_3d(growth)
        ratios = [float(np.average(grown.array, weights=own.on(grown.grid))) for own in structures]
        sizes: list[Measured | None] = [
            Measured(size=ratio * own.millilitres, ratio=ratio, ratio_low=ratio, ratio_high=ratio)
            for own, ratio in zip(structures, ratios, strict=True)
        ]
        change = Change(
            field=field, growth=growth, later=later, difference=Volume(difference, first.grid),
            findings=Volume(((strength > 8) * (1 + (difference < 0))).astype(np.uint8), first.grid),
            strength=Volume(strength, first.grid), structures=sizes, overall=float(growth.array.mean() - 1),
            verdict=Verdict(grade=CHECK, reasons=["It was registered one way."], notes=[]),
        )  # fmt: skip
        changes.append(change)
    return Tracked(
        first=first,
        structures=[Measured(size=own.millilitres) for own in structures],
        changes=changes,
        device=method.device,
    )

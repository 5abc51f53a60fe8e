"""Slices that a report's reader can scroll through and blend, offline."""

from collections.abc import Sequence

from markupsafe import Markup

from corelib.geometry import Volume
from corelib.geometry.arrays import Doubles
from corelib.geometry.structures import Structure


def slice_viewer(
    images: Sequence[tuple[str, Volume]],
    *,
    structures: Sequence[Structure] = (),
    dose: tuple[str, Volume] | None = None,
    centre_mm: Doubles | None = None,
) -> Markup:
    """One named image, or two to blend; all in the first's world space. `dose` is a wash with its label.

    The slices meet at `centre_mm`: by default in the target, else where the dose is highest, else in the middle.
    """
    return Markup()

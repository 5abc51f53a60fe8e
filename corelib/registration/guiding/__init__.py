"""Mending a finished field where the user knows better than the images."""

from corelib.registration.guiding.guides import Guides, without_guides
from corelib.registration.guiding.mending import mend

__all__ = ["Guides", "mend", "without_guides"]

"""Minimising any function over any space. Nothing here knows of images."""

from corelib.settings.space import Choice, Range
from corelib.tuning.minimising import Search, Trial, minimise

__all__ = ["Choice", "Range", "Search", "Trial", "minimise"]

"""Progress reports. A callback cancels the work by raising; its exception reaches the caller unchanged."""

from collections.abc import Callable

Progress = Callable[[float, str], None]
"""Called with the fraction done, from 0 to 1, and what is being done."""


def silent(fraction: float, activity: str) -> None:
    """Ignore progress."""


def portion(progress: Progress, start: float, stop: float) -> Progress:
    """The callback for a step that takes the work from `start` to `stop`."""
    return lambda fraction, activity: progress(start + fraction * (stop - start), activity)

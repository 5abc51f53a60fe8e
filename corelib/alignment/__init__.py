"""The rigid or affine start of a registration."""

from corelib.alignment.start import Start, find_start

__all__ = ["Start", "find_start"]

"""Registration in memory: the methods, their quality assurance, and tuning."""

from corelib.registration.result import Registration

__all__ = ["Registration"]

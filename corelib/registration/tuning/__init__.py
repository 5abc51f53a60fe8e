"""Tuning a registration for one pair."""

from corelib.registration.tuning.search import TunedError, Tuning
from corelib.registration.tuning.trials import TuningTrial

__all__ = ["TunedError", "Tuning", "TuningTrial"]

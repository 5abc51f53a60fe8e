"""Tuning a registration for one pair."""

from corelib.registration.tuning.results import TunedError, Tuning, TuningTrial
from corelib.registration.tuning.tuning import tune

__all__ = ["TunedError", "Tuning", "TuningTrial", "tune"]

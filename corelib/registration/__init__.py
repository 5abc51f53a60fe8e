"""Registration in memory: prepare the images, find a start, solve the flow, and tune it."""

from corelib.registration.registering import Registration, register, register_with
from corelib.registration.tuning import TunedError, Tuning, TuningTrial, tune

__all__ = ["Registration", "TunedError", "Tuning", "TuningTrial", "register", "register_with", "tune"]

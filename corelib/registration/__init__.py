"""Registration in memory: prepare the images, find a start, solve the flow or ask a network, and tune."""

from corelib.registration.registering import register, register_with
from corelib.registration.result import Registration
from corelib.registration.tuning import TunedError, Tuning, TuningTrial, tune

__all__ = ["Registration", "TunedError", "Tuning", "TuningTrial", "register", "register_with", "tune"]

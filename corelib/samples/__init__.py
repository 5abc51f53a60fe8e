"""Generated data with known answers."""

from corelib.samples.breathing_lung import BreathingPair, breathing_pair

__all__ = ["BreathingPair", "breathing_pair"]

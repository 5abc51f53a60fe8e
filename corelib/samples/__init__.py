"""Generated data with known answers."""

from corelib.samples.breathing_lung import BreathingPair, breathing_pair
from corelib.samples.organs import organ_cohort

__all__ = ["BreathingPair", "breathing_pair", "organ_cohort"]

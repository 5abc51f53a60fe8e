"""Generated data with known answers."""

from corelib.samples.breathing_lung import BreathingPair, breathing_pair
from corelib.samples.organs import organ_cohort
from corelib.samples.tumours import TumourVisit, tumour_visits

__all__ = ["BreathingPair", "TumourVisit", "breathing_pair", "organ_cohort", "tumour_visits"]

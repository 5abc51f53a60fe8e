"""The parts of LongitudinalCompare."""

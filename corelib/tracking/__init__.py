"""One patient's change over time, measured by registration and with no training."""

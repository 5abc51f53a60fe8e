"""What the Slicer modules share. `panel`, `state`, `job` and `installing` load with no dependency installed."""

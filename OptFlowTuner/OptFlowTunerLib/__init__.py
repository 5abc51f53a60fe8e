"""The parts of OptFlowTuner."""

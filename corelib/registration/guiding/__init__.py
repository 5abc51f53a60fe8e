"""Mending a field where the user knows better."""

"""Displacement fields and transform files."""

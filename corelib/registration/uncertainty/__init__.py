"""How far the true point may lie from where a field puts it."""

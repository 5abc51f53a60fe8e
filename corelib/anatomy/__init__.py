"""Finding anatomy in a scan."""

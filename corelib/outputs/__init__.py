"""Writing what several jobs make alike."""

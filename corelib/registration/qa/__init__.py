"""Quality assurance of a registration, in memory."""

"""What `track` writes for one patient, and for a cohort."""

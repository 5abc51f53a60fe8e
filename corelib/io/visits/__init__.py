"""The visits of one patient or of a cohort: their times, scans, tables and BIDS folders."""

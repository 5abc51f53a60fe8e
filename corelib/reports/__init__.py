"""Reports: single HTML files that work offline."""

"""A course's fractions: listed in a table or found in an export, and their doses."""

"""A course's folder: its fractions, their running sums, and what is made of those."""

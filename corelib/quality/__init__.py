"""Measures of a registration: landmark error, folding, and how well the images match."""

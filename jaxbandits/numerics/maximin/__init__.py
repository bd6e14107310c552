"""Maximising the least of several concave functions over the simplex."""

"""Thresholds, and the uses for which each is proven."""

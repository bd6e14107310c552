"""Advice from pairs of rewards: on the same item, or in the same period."""

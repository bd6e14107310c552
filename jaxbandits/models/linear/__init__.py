"""Means that are linear in θ, with Gaussian noise."""

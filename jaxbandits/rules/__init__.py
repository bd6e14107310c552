"""Sampling rules and strategies, each for one run."""

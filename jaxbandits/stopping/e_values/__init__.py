"""Mixtures of supermartingales, one for each piece, and their form on each model."""

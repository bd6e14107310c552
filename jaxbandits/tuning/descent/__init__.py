"""Descent on a threshold or a rule."""

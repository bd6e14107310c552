"""Pytrees, checks and compiled programs: what lets code be traced."""

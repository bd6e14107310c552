"""Sharing out the runs."""

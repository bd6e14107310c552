"""What is kept of a run, so that many thresholds can be tried on it."""

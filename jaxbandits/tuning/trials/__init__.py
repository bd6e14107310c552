"""The instances that a candidate is tried on, and how it is scored."""

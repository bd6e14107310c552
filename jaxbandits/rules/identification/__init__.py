"""Rules that sample to settle a goal."""

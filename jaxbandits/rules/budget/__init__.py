"""Rules that spend a fixed budget of pulls, and have no δ."""

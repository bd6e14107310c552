"""Rules that sample to earn rewards."""

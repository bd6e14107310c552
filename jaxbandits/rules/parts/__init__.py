"""What the sampling rules are made of."""

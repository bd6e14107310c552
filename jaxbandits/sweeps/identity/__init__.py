"""What makes two sweeps the same question."""

"""What follows from a goal and a model: closest alternatives, times, weights and bounds."""

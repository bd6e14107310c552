"""From options to goals, models and results."""

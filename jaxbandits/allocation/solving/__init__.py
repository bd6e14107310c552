"""The furthest answer and its weights, solved once or followed through a run."""

"""Arms that say nothing about each other."""

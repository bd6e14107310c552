"""Arms that answer the same items of a table of scores."""

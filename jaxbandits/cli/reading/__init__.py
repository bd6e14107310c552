"""Files of results and of features: one reader, and a function for each layout."""

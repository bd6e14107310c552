"""From a sweep's arguments to checked cells."""

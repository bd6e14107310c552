"""A model that is known only by its means, and costed by local searches."""

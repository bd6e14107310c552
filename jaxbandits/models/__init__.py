"""How arms share a parameter: its estimate, and what it costs to move it into a piece."""

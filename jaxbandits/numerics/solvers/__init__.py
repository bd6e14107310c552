"""Small linear algebra, roots and convex programs."""

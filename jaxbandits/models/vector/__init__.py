"""Arms whose rewards are normal vectors."""

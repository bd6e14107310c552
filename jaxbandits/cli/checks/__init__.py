"""Signs in a file that its rows are not what the model takes them for."""

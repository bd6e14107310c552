"""Sweeps that are written as TOML files."""

"""Instances on which errors are common."""

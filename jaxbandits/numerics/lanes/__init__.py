"""A `vmap` that keeps the batch on the last axis, and the hints that code for one run gives it."""

from jaxbandits.numerics.lanes.interpreter import one_at_a_time, over_lanes, rarely, select, settle

__all__ = ["one_at_a_time", "over_lanes", "rarely", "select", "settle"]

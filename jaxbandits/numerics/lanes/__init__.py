"""A `vmap` that keeps the batch on the last axis, and the hints that code for one run gives it."""

from jaxbandits.numerics.lanes.batching import ON_VMAP, over_lanes, plain_vmap
from jaxbandits.numerics.lanes.interpreter import (
    first_success,
    one_at_a_time,
    rarely,
    select,
    settle,
)
from jaxbandits.numerics.platforms import for_each_platform, on_cpu

__all__ = [
    "ON_VMAP",
    "first_success",
    "for_each_platform",
    "on_cpu",
    "one_at_a_time",
    "over_lanes",
    "plain_vmap",
    "rarely",
    "select",
    "settle",
]

"""A `vmap` that keeps the batch on the last axis, and the hints that code for one run gives it.

It interprets the traced program of one run, and:

- writes short reductions, products and lookups as elementwise operations, which XLA vectorises;
- makes XLA store values that it would otherwise recompute in each operation that reads them;
- lifts what does not change, such as products of arms, out of loops;
- computes once what the sampling and stopping rules both ask for;
- skips branches that no lane takes;
- has lanes that are done make the redraws of those that are not;
- calls LAPACK one lane at a time on CPU, since batches can hang a sweep.

The hints are `rarely` for a branch that few lanes take, `loop_until_settled` for a loop that is
harmless to lanes that are done, `first_success` for redraws, and `lax.optimization_barrier` for a
value to store.
"""

from jaxbandits.numerics.lanes.batching import ON_VMAP, over_lanes, plain_vmap
from jaxbandits.numerics.lanes.interpreter import (
    first_success,
    loop_until_settled,
    one_at_a_time,
    rarely,
    select,
)
from jaxbandits.numerics.tracing.platforms import for_each_platform, on_cpu

__all__ = [
    "ON_VMAP",
    "first_success",
    "for_each_platform",
    "loop_until_settled",
    "on_cpu",
    "one_at_a_time",
    "over_lanes",
    "plain_vmap",
    "rarely",
    "select",
]

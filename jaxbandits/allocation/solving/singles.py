"""Allocations for `Singles` on independent arms, which have a closed form."""

import dataclasses

import jax
import jax.numpy as jnp

from jaxbandits.allocation.solving import search
from jaxbandits.allocation.solving.search import Request, Solution
from jaxbandits.models.independent.costings import ArmSingles


def solve(costing: ArmSingles, request: Request) -> Solution:
    """Each arm needs 1 / divergence pulls, so the furthest answer is so under all weights."""
    if (answer := request.answer) is None:
        fixed = jax.lax.stop_gradient(costing)
        answer, _ = fixed.furthest_under(jnp.ones_like(fixed.point.values))
    if not (feasible := request.feasible).is_even:
        return search.solve(costing, dataclasses.replace(request, answer=answer))
    divergences = costing.divergences(answer)
    hopeless, certain = (divergences == 0).any(), jnp.isinf(divergences).all()
    pulls = 1 / jnp.where(hopeless | certain, 1, divergences)
    if feasible.floor is not None:
        # The least total at which the neediest k arms are served, and the rest have the floor.
        others = jnp.arange(len(pulls) - 1, -1, -1, dtype=pulls.dtype)
        totals = jnp.cumsum(jnp.sort(pulls)[::-1]) / (1 - feasible.floor * others)
        pulls = jnp.maximum(pulls, feasible.floor * totals.max())
    time = pulls.sum() if feasible.costs is None else (pulls * feasible.costs).sum()
    time = jnp.select([hopeless, certain], [jnp.inf, 0], time)
    return Solution(time, pulls / pulls.sum(), answer, jnp.zeros_like(time))

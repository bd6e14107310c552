"""Times two ways of doing one job, on one core: `python benchmarks/pairs.py`."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import rule_cases
from measure import machine, pin_to_one_core, print_header, print_row, time_side_by_side

import jaxbandits as jb
from jaxbandits.stopping.defaults import glr_threshold


@jb.pytree
class PlainBest(jb.Goal):
    """`Best(0.1)` as a user would write it, which takes the general path."""

    def answer(self, values: jax.Array) -> jax.Array:
        return values.argmax()

    def margins(self, values: jax.Array, answer: jax.Array) -> jax.Array:
        return (values[answer] - values + 0.1).at[answer].set(jnp.inf)


@jb.pytree
class Steepest(jb.SamplingRule):
    """That of docs/own-rules.md."""

    needs_goal = True

    def select(self, state: jb.State, key: jax.Array) -> tuple[jax.Array, jb.State]:
        costs, gradients, _ = jb.parts.piece_costs(state)
        scores = jb.parts.force_exploration(state, gradients[costs.argmin()])
        return jb.argmax(scores, key), state


def allocate(bandit: Any, goal: Any) -> Callable[[], Any]:
    return lambda: jax.block_until_ready(jb.optimal_allocation(bandit, goal))


def pairs() -> Iterator[tuple[str, Any, Any]]:
    """Each job, done the usual way and the other way."""
    five = jb.Bandit(jb.Gaussian(), [1] + [0.799] * 4)
    for name, *arguments, delta in [
        ("LεBAI", jb.LeBAI(), rule_cases.HARD, rule_cases.GOAL, 0.01),
        ("TopTwo", jb.TopTwo(), five, jb.Best(0.2), 0.05),
    ]:
        job = functools.partial(rule_cases.identify, *arguments, 10_000, delta=delta)
        yield (
            f"`EValue` over `Mixture`, whole runs of {name}",
            job(threshold=jb.thresholds.Mixture()),
            job(threshold=jb.thresholds.EValue()),
        )

    for family in jb.Gaussian(), jb.Bernoulli():
        twelve = jb.Bandit(family, np.linspace(0.2, 0.8, 12)), jb.Best(0.05), 2176
        jobs = (
            rule_cases.identify(rule, *twelve, delta=1e-200, max_pulls=1000)
            for rule in (jb.TopTwo(), Steepest())
        )
        yield (
            f"The manual's `Steepest` over `TopTwo`, on 12 {type(family).__name__} arms",
            *jobs,
        )

    means = np.random.default_rng(0).uniform(0.2, 0.8, (1000, 10))
    stacks = {
        "Gaussian": jb.Bandit(jb.Gaussian(), means),
        "Bernoulli": jb.Bandit(jb.Bernoulli(), means),
        "linear, d = 4": jb.instances.random_linear(
            jax.random.key(0), instances=1000, num_arms=10, dimension=4
        ),
    }
    for name, many in stacks.items():
        goals = jb.Best(0.1), PlainBest()
        # At so small a δ no run stops, so both ways make the same pulls.
        options = {"delta": 1e-200, "max_pulls": 500, "recommend": "greedy"}
        options["threshold"] = glr_threshold(many.problem)
        yield f"General path over `Best`, {name}: T", *(allocate(many, goal) for goal in goals)
        jobs = (rule_cases.identify(jb.Uniform(), many[0], goal, 2176, **options) for goal in goals)
        yield f"General path over `Best`, {name}: a pull under the GLR", *jobs


if __name__ == "__main__":
    pin_to_one_core()
    print(machine())
    print_header("Work", "Ratio of times")
    for name, usual, other in pairs():
        timings = time_side_by_side({"usual": usual, "other": other})
        print_row(name, f"{timings['other'].seconds / timings['usual'].seconds:.2f}")

"""What the solver costs on thousands of arms, and what more cores give on a stack. Linux only.

    python benchmarks/solver_sizes.py [large] [cores] [shared]

Each measurement has a new process, and is of direct calls in float64.
"""

import functools
import itertools
import multiprocessing
import os
import sys
from typing import Any

import jax
import numpy as np
from measure import (
    machine,
    peak_bytes,
    print_header,
    print_row,
    time_side_by_side,
)

LARGE = (20, 500, 0.1), (20, 5_000, 0.1), (20, 5_000, 0.5), (5, 100_000, 0.01)
STACKS = {
    "T_ε, d = 5, K = 20": (4_000, 5, 20),
    "T_ε, d = 10, K = 50": (800, 10, 50),
    "T_ε, d = 5, K = 200": (600, 5, 200),
    "T, best of ten Gaussian arms": (100_000, None, 10),
}


def timed(count: int, dimension: int | None, num_arms: int, epsilon: float) -> tuple[Any, int]:
    import solver_cases

    import jaxbandits as jb

    if dimension is None:
        stack: Any = jb.Bandit(jb.Gaussian(), solver_cases.normal_means(count, num_arms))
    else:
        stack = solver_cases.linear(count, dimension, num_arms)
    calls = {"": lambda: jax.device_get(jb.optimal_allocation(stack, jb.Best(epsilon)))}
    return time_side_by_side(calls, 3 if count > 1 else 1)[""], peak_bytes()


def in_new_process(*case: Any, cores: set[int], job: Any = timed) -> tuple[Any, int]:
    """It inherits its cores, before any library has counted them."""
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, cores)
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        os.sched_setaffinity(0, before)
        return pool.apply(job, case)


def large() -> None:
    print_header("T_ε on one core", "Time, s", "Certified gap", "Compile, s", "Peak, MB")
    for dimension, num_arms, epsilon in LARGE:
        one = {min(os.sched_getaffinity(0))}
        timing, peak = in_new_process(1, dimension, num_arms, epsilon, cores=one)
        print_row(
            f"d = {dimension}, K = {num_arms:,}, ε = {epsilon}",
            f"{timing.seconds:.2f}",
            f"{timing.result.gap[0]:.0e}",
            f"{timing.compile_seconds:.1f}",
            f"{peak / 1e6:.0f}",
        )


def cores() -> None:
    print_header("A direct call on a stack", "One core, s", "All, s", "Speed-up", "Same results")
    every = os.sched_getaffinity(0)
    for name, case in STACKS.items():
        one, many = (in_new_process(*case, 0.1, cores=x)[0] for x in ({min(every)}, every))
        same = all(map(np.array_equal, *map(jax.tree.leaves, (one.result, many.result))))
        seconds = (f"{x:.2f}" for x in (one.seconds, many.seconds, one.seconds / many.seconds))
        print_row(f"{name}, {case[0]:,} instances", *seconds, "yes" if same else "NO")


def timed_draws(count: int, objective: str) -> tuple[Any, int]:
    """Draws of θ from a normal posterior around one random instance."""
    import solver_cases

    import jaxbandits as jb

    one = jax.device_get(solver_cases.linear(1, 5, 20))
    draws = one.theta + 0.2 * np.random.default_rng(0).normal(size=(count, 5))
    stack = jb.LinearBandit(np.broadcast_to(one.arms, (count, 20, 5)), draws)
    solve = functools.partial(jb.shared_allocation, stack, jb.Best(0.1), objective=objective)
    return time_side_by_side({"": lambda: jax.device_get(solve())}, 2)[""], peak_bytes()


def shared() -> None:
    print_header("Shared, d = 5, K = 20", "Draws", "Time, s", "Gap", "Compile, s", "Peak, MB")
    for objective, count in itertools.product(("worst", "mean"), (1_000, 10_000)):
        one = {min(os.sched_getaffinity(0))}
        timing, peak = in_new_process(count, objective, cores=one, job=timed_draws)
        found = f"{timing.seconds:.2f}", f"{timing.result.gap:.0e}", f"{timing.compile_seconds:.1f}"
        print_row(objective, f"{count:,}", *found, f"{peak / 1e6:.0f}")


if __name__ == "__main__":
    os.environ.update(JAX_PLATFORMS="cpu", JAX_ENABLE_COMPILATION_CACHE="false")
    print(machine())
    for table in sys.argv[1:] or ("large", "cores", "shared"):
        {"large": large, "cores": cores, "shared": shared}[table]()

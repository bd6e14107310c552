"""Solvers to time, in float64, on stacks of random instances. The first job of a case is ours."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

import jaxbandits as jb

# A job returns the number of instances that it solved, and their values.
Job = Callable[[], tuple[int, np.ndarray]]
EPSILON = 0.1
GOAL = jb.Best(EPSILON)


def ours(value: Callable[[Any], Any], stack: Any) -> Job:
    program = jax.jit(value)

    def job() -> tuple[int, np.ndarray]:
        values = np.asarray(jax.tree.leaves(jax.block_until_ready(program(stack)))[0])
        if not np.isfinite(values).all():
            raise ArithmeticError(f"{np.isnan(values).sum()} instances did not converge")
        return len(values), values

    return job


def with_gradient(value: Callable[[Any], Any], stack: Any) -> Job:
    def both(stack: Any) -> Any:
        values, backward = jax.vjp(value, stack)
        return values, backward(jax.numpy.ones_like(values))

    return ours(both, stack)


def theirs(name: str, count: int, *arrays: Any) -> Job:
    rows = list(zip(*(np.asarray(array)[:count] for array in arrays), strict=True))

    def job() -> tuple[int, np.ndarray]:
        import solver_baselines  # only now, so that CVXPY is not in our peak memory

        return count, np.array([getattr(solver_baselines, name)(*row) for row in rows])

    return job


def linear(count: int, dimension: int, num_arms: int) -> jb.LinearBandit:
    jax.config.update("jax_enable_x64", True)
    sizes = {"instances": count, "num_arms": num_arms, "dimension": dimension}
    return jb.instances.random_linear(jax.random.key(0), **sizes)


def normal_means(count: int, num_arms: int) -> np.ndarray:
    jax.config.update("jax_enable_x64", True)
    return -np.sort(np.random.default_rng(0).normal(size=(count, num_arms)))


def time_of(bandit: Any, goal: Any = GOAL, **options: Any) -> Any:
    return jb.characteristic_time(bandit, goal, **options)


def linear_time(count: int, shared: int, dimension: int, num_arms: int) -> dict[str, Job]:
    stack = linear(count, dimension, num_arms)
    baseline = theirs("linear_time", shared, stack.arms, stack.theta, [EPSILON] * shared)
    return {
        "ours": ours(time_of, stack),
        "CVXPY": baseline,
        "gradient": with_gradient(time_of, stack),
    }


def constraints_on(size: int) -> dict[str, Any]:
    """A floor and a cap on each arm, and a limit on each half of them."""
    halves = np.array([np.arange(size) % 2 == 0, np.arange(size) < size / 2], float)
    return {"floor": 0.1 / size, "cap": 2.5 / size, "within": jb.Polytope(halves, np.full(2, 0.5))}


def constrained_linear(count: int, shared: int, dimension: int, size: int) -> dict[str, Job]:
    stack, value = (
        linear(count, dimension, size),
        functools.partial(time_of, **constraints_on(size)),
    )
    given = stack.arms, stack.theta, [EPSILON] * shared, [True] * shared
    baseline = theirs("linear_time", shared, *given)
    return {"ours": ours(value, stack), "CVXPY": baseline, "gradient": with_gradient(value, stack)}


def constrained_arms() -> dict[str, Job]:
    means = normal_means(5000, 10)
    value = functools.partial(time_of, goal=jb.Best(), **constraints_on(10))
    stack, baseline = (
        jb.Bandit(jb.Gaussian(), means),
        theirs("top_m_time", 200, means, [1] * 200, [True] * 200),
    )
    return {"ours": ours(value, stack), "CVXPY": baseline, "gradient": with_gradient(value, stack)}


def projected_gradient() -> dict[str, Job]:
    stack = linear(100, 5, 20)
    baseline = theirs("linear_time", 20, stack.arms, stack.theta, [EPSILON] * 20)
    job = ours(lambda stack: jb.optimal_allocation(stack, GOAL, polish=False).time, stack)
    return {"ours": job, "CVXPY": baseline}


def alternative_in_a_box() -> dict[str, Job]:
    stack = linear(500, 5, 20)
    best, box = np.asarray(stack.values).argmax(1), jb.Box(-np.ones(5), np.ones(5))

    def divergence(arms: Any, theta: Any, answer: Any) -> Any:
        bandit = jb.LinearBandit(arms, theta, parameter_set=box)
        return jb.closest_alternative(bandit, GOAL, answer, np.ones(20)).divergence

    arrays = stack.arms, stack.theta, best
    baseline = theirs("divergence_in_a_box", 20, *arrays, [EPSILON] * 20)
    return {"ours": ours(lambda arrays: jax.vmap(divergence)(*arrays), arrays), "CVXPY": baseline}


def xy_design() -> dict[str, Job]:
    arms = linear(300, 5, 20).arms
    job = ours(lambda arms: jb.designs.xy_optimal(arms).variance, arms)
    return {"ours": job, "CVXPY": theirs("xy_variance", 3, arms)}


def independent_time(m: int) -> dict[str, Job]:
    means = normal_means(1000, 10)
    stack, value = jb.Bandit(jb.Gaussian(), means), functools.partial(time_of, goal=jb.TopM(m))
    baseline = theirs("top_m_time", 100, means, [m] * 100)
    return {"ours": ours(value, stack), "CVXPY": baseline, "gradient": with_gradient(value, stack)}


SOLVERS: dict[str, Callable[[], dict[str, Job]]] = {
    "T_ε, d = 2, K = 4": lambda: linear_time(2000, 100, 2, 4),
    "T_ε, d = 5, K = 20": lambda: linear_time(1000, 40, 5, 20),
    "T_ε, d = 10, K = 50": lambda: linear_time(200, 4, 10, 50),
    "T_ε, d = 5, K = 20, under constraints": lambda: constrained_linear(1000, 40, 5, 20),
    "T, best of ten, under constraints": constrained_arms,
    "T_ε, d = 5, K = 20, `polish=False`": projected_gradient,
    "Closest alternative in a box, d = 5, K = 20": alternative_in_a_box,
    "XY design, d = 5, K = 20": xy_design,
    "T, best of ten Gaussian arms": lambda: independent_time(1),
    "T, best three of ten": lambda: independent_time(3),
}


def _linear_growth(*sizes: tuple[int, int, int]) -> dict[str, Job]:
    jobs = (ours(time_of, linear(*size)) for size in sizes)
    return dict(zip(("ours", "larger"), jobs, strict=True))


def _best_arm_growth() -> dict[str, Job]:
    value = functools.partial(time_of, goal=jb.Best())
    jobs = (
        ours(value, jb.Bandit(jb.Gaussian(), normal_means(20, size))) for size in (1000, 10_000)
    )
    return dict(zip(("ours", "larger"), jobs, strict=True))


GROWTH = {
    "T_ε, d = 5, K from 20 to 200": lambda: _linear_growth((200, 5, 20), (50, 5, 200)),
    "T_ε, d = 5, K from 40 to 400": lambda: _linear_growth((200, 5, 40), (50, 5, 400)),
    "T_ε, K = 50, d from 2 to 20": lambda: _linear_growth((100, 2, 50), (100, 20, 50)),
    "T, best arm, K from 1,000 to 10,000": _best_arm_growth,
}

"""Measures the stopping rules: their pulls, their speed, and the speed of fitting them.

    python benchmarks/stopping.py [bets] [learned] [e-values] [own] [fits]

It takes one core, and prints the figures of docs/thresholds.md and docs/tuning.md.
"""

import dataclasses
import math
import sys
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from measure import machine, pin_to_one_core, print_header, print_row, time_side_by_side

import jaxbandits as jb

DELTA = 0.05


def pulls(rule: Any, bandit: Any, goal: Any, **options: Any) -> np.ndarray:
    runs = jb.identify(jax.random.key(0), rule, bandit, goal, delta=DELTA, **options)
    assert runs.stopped.all() and runs.correct.mean() > 1 - 2 * DELTA
    return np.asarray(runs.stopping_time)


def mean(times: np.ndarray) -> str:
    return f"{times.mean():,.0f} ± {times.std() / times.size**0.5:,.0f}"


def bets() -> None:
    print_header("K, d, ε", "`BlockBets`", "`LeBAI`", "A run, ms", "`LeBAI`'s, ms", "Ratio")
    for size, dimension, epsilon in (20, 6, 0.1), (50, 10, 0.15), (100, 20, 0.2):
        many = jb.instances.random_linear(
            jax.random.key(1), instances=1024, num_arms=size, dimension=dimension
        )
        few, goal = many[: 1024 * 6 // dimension // 64 * 32], jb.Best(epsilon)
        ours, theirs = time_side_by_side(
            {
                "ours": lambda many=many, goal=goal: pulls(jb.BlockBets(), many, goal),
                "theirs": lambda few=few, goal=goal: pulls(jb.LeBAI(), few, goal),
            },
            1,
        ).values()
        fast, slow = (1e3 * x.seconds / x.result.size for x in (ours, theirs))
        times = f"{fast:.2g}", f"{slow:.3g}", f"{fast / slow:.3f}"
        print_row(f"{size}, {dimension}, {epsilon}", mean(ours.result), mean(theirs.result), *times)


@jb.pytree
class Clusters:
    """Bets from a posterior, under a prior on θ that is a mixture of round normal laws."""

    centres: jax.Array
    log_spread: float
    log_haste: float

    def __call__(self, state: jb.State, counts: jax.Array) -> tuple[jax.Array, jax.Array]:
        arms, variance = state.problem.arms, jnp.exp(2 * self.log_spread)
        gram = arms.T * state.counts @ arms
        covariance = jnp.linalg.inv(gram + jnp.eye(len(gram)) / variance)
        shifts = arms.T @ state.totals + self.centres / variance
        means = shifts @ covariance
        chances = jax.nn.softmax((means * shifts - self.centres**2 / variance).sum(1) / 2)
        theta = chances @ means
        covariance += (means - theta).T * chances @ (means - theta)
        values, products = arms @ theta, arms @ covariance @ arms.T
        gaps = values[:, None] - values
        squares = jnp.maximum(jnp.diag(products)[:, None] + jnp.diag(products) - 2 * products, 1e-9)
        stakes = state.goal.epsilon + (gaps + jnp.sqrt(gaps**2 + squares / 2)) / 2
        backing = jax.nn.softmax((gaps / jnp.sqrt(squares)).min(1) * 3)
        haste = jnp.exp(self.log_haste)
        return stakes, backing * haste / (state.memory + haste) / (state.memory + haste + 1)


def learned() -> None:
    """θ is one of four unit centres, plus a normal vector of about the length `noise`."""
    family = jb.instances.random_linear(jax.random.key(7), instances=4, num_arms=50, dimension=10)
    goal, arms = jb.Best(0.15), np.broadcast_to(family.arms[0], (1024, 50, 10))
    print_header("Noise", "Default bets", "Before learning", "Learned", "Fewer than the default")
    for noise in 0.05, 0.3:

        def draw(key: jax.Array, noise: float = noise, count: int = 64) -> jb.LinearBandit:
            first, second = jax.random.split(key)
            centres = family.theta[jax.random.randint(first, (count,), 0, 4)]
            theta = centres + noise / 10**0.5 * jax.random.normal(second, (count, 10))
            return jb.LinearBandit(arms[:count], theta)

        start = jb.BlockBets(
            Clusters(0.1 * jax.random.normal(jax.random.key(2), (12, 10)), -1.0, 2.5)
        )
        tuned = jb.tuning.tune(jax.random.key(3), start, draw, goal, delta=DELTA)
        fresh = draw(jax.random.key(4), count=1024)
        found = [pulls(rule, fresh, goal) for rule in (jb.BlockBets(), start, tuned.strategy)]
        print_row(noise, *map(mean, found), f"{1 - found[2].mean() / found[0].mean():.0%}")


def e_values() -> None:
    means, unknown = np.array([0.7, 0.66, 0.63, 0.55])[:, None], jb.Gaussian(known=False)
    stars = np.hstack([math.comb(4, k) * means**k * (1 - means) ** (4 - k) for k in range(5)])
    many = jb.instances.random_linear(jax.random.key(0), instances=32, num_arms=20, dimension=6)
    cases = {
        "Five stars": (jb.RatingsBandit([1, 2, 3, 4, 5], stars), 0, 1000),
        "Unknown variance, near ties": (jb.Bandit(unknown, [1] + [0.799] * 4), 0.2, 1000),
        "Unknown variance, spread": (jb.Bandit(unknown, [1, 0.7, 0.4, 0, -0.5]), 0.2, 1000),
        "Logistic": (jb.LogisticBandit(many.arms, 2 * many.theta), 0.3, 1),
    }
    print_header("Run", "GLR", "`EValue`", "Ratio")
    for name, (bandit, epsilon, runs) in cases.items():
        glr = jb.thresholds.KrichevskyTrofimov() if runs == 1 else jb.thresholds.Mixture()
        old, new = (
            pulls(jb.TopTwo(), bandit, jb.Best(epsilon), runs=runs, threshold=x)
            for x in (glr, None)
        )
        print_row(name, mean(old), mean(new), f"{new.mean() / old.mean():.2f}")


@jb.pytree
class OwnGLR(jb.StoppingRule):
    def evidence(self, state: jb.State, answer: jax.Array) -> jax.Array:
        return jb.parts.piece_costs(state, answer=answer).costs


def own() -> None:
    print_header("The GLR as a user's rule", "Time, over the library's", "Runs that stop alike")
    wide = jb.instances.random_linear(jax.random.key(0), instances=1, num_arms=100, dimension=20)[0]
    for name, (rule, bandit, runs) in {
        "`TopTwo`, 10 Bernoulli arms": (
            jb.TopTwo(),
            jb.Bandit(jb.Bernoulli(), np.linspace(0.2, 0.7, 10)),
            5000,
        ),
        "`Uniform`, 10 Gaussian arms": (
            jb.Uniform(),
            jb.Bandit(jb.Gaussian(), np.linspace(0, 2, 10)),
            5000,
        ),
        "`LeBAI` on `hard()`": (jb.LeBAI(), jb.instances.hard(), 200_000),
        "`LeBAI`, K = 100, d = 20": (jb.LeBAI(), wide, 96),
    }.items():
        ours = jb.Strategy(rule, threshold=jb.thresholds.LogLog(), recommend="greedy")
        both = {"ours": ours, "theirs": dataclasses.replace(ours, stopping=OwnGLR())}
        calls = {
            x: lambda y=y, z=bandit, runs=runs: pulls(y, z, jb.Best(0.1), runs=runs)
            for x, y in both.items()
        }
        first, second = time_side_by_side(calls).values()
        print_row(
            name,
            f"{second.seconds / first.seconds:.2f}",
            f"{(first.result == second.result).mean():.1%}",
        )


@jb.pytree
class OfTotal:
    slope: float = 1.0

    def __call__(self, pulls: jax.Array, log_inverse_delta: Any, *_: Any) -> jax.Array:
        return log_inverse_delta + self.slope * jnp.log1p(jnp.log1p(pulls.sum()))


@jb.pytree
class OfEachArm(OfTotal):
    def __call__(self, pulls: jax.Array, log_inverse_delta: Any, *_: Any) -> jax.Array:
        return log_inverse_delta + self.slope * jnp.log1p(jnp.log1p(pulls)).mean()


def fits() -> None:
    many = jb.Bandit(jb.Gaussian(), [[0, -0.3, -0.6, -1, -1.5], [0] + [-0.201] * 4])

    def fit(start: Any) -> Any:
        return lambda: jb.tuning.fit_threshold(
            jax.random.key(0), start, jb.TopTwo(), many, jb.Best(0.2), delta=DELTA
        )

    print_header("A threshold of", "First fit, s", "A later one, s", "Mean pulls")
    for name, found in time_side_by_side(
        {"the total": fit(OfTotal()), "each arm's pulls": fit(OfEachArm())}, 1
    ).items():
        seconds = f"{found.seconds + found.compile_seconds:.1f}", f"{found.seconds:.1f}"
        print_row(name, *seconds, f"{found.result.mean_stopping_time.mean():.0f}")


TABLES = {"bets": bets, "learned": learned, "e-values": e_values, "own": own, "fits": fits}

if __name__ == "__main__":
    pin_to_one_core()
    print(machine())
    for table in sys.argv[1:] or TABLES:
        TABLES[table]()

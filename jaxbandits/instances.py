"""Instances from the literature, and random families."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandits.families import Bernoulli, Family, Gaussian
from jaxbandits.models.independent.bandit import Bandit
from jaxbandits.models.linear.bandit import LinearBandit
from jaxbandits.numerics.tracing.checks import require, require_number, require_scalar, whole_number

__all__ = [
    "confusing_arm",
    "equal_gaps",
    "hard",
    "random_bernoulli",
    "random_linear",
    "ten_bernoulli",
    "transductive",
]


def hard(epsilon: float = 0.05) -> LinearBandit:
    """The hard instance of Jourdan and Degenne (ICML 2022), for goals with this ε.

    θ = (1, 0). The arms are (1, 0), (0, 1), and unit vectors at 0.1 and 1.1 times arccos(1 − ε):
    the third is correct and nearly the best, and the fourth is just wrong.
    """
    require(0 < epsilon < 1, "epsilon must be strictly between 0 and 1", got=epsilon)
    angles = math.acos(1 - epsilon) * np.array([0.1, 1.1])
    arms = np.vstack([np.eye(2), np.column_stack([np.cos(angles), np.sin(angles)])])
    return LinearBandit(arms, arms[0])


def confusing_arm(dimension: int = 2, *, angle: float = 0.1) -> LinearBandit:
    """The basis of R^d and one arm at a small angle to the best (Soare et al. 2014), with θ = e₁.

    The best way to tell the two apart is to pull e₂, which is neither of them.
    """
    basis = np.eye(whole_number("dimension", dimension, least=2))
    confusing = math.cos(angle) * basis[0] + math.sin(angle) * basis[1]
    return LinearBandit(np.vstack([basis, confusing]), basis[0])


def transductive(dimension: int = 4, *, angle: float = 0.1) -> LinearBandit:
    """Answers that are not arms (Fiez et al. 2019), with θ = e₁ and an even dimension.

    The arms are the basis. The answers are its first half, and each of those turned by `angle`
    toward its partner in the second half.
    """
    if whole_number("dimension", dimension, least=2) % 2:
        raise ValueError(f"dimension must be even, got {dimension}")
    basis = np.eye(int(dimension))
    first, second = np.split(basis, 2)
    turned = math.cos(angle) * first + math.sin(angle) * second
    return LinearBandit(basis, basis[0], answers=np.vstack([first, turned]))


def ten_bernoulli() -> Bandit:
    """The low-reward scenario of Garivier and Cappé (COLT 2011)."""
    return Bandit(Bernoulli(), [0.1] + [0.05] * 3 + [0.02] * 3 + [0.01] * 3)


def equal_gaps(
    num_arms: int = 2, *, gap: float = 0.1, best: float = 0.5, family: Family | None = None
) -> Bandit:
    """One arm with mean `best`, and the others `gap` below it. Rewards are Gaussian by default."""
    require_number("gap", gap, or_zero=True)
    require_scalar("best", best)
    means = best - gap * (np.arange(whole_number("num_arms", num_arms, least=2)) > 0)
    return Bandit(Gaussian() if family is None else family, means)


def _each_key(key: Array, instances: int, draw: Any) -> Array:
    """Draws for a stack, such that asking for more instances leaves the first ones as they are."""
    numbers = jnp.arange(whole_number("instances", instances))
    return jax.vmap(lambda number: draw(jax.random.fold_in(key, number)))(numbers)


def random_bernoulli(key: Array, *, instances: int, num_arms: int) -> Bandit:
    """A stack of Bernoulli bandits whose means are uniform on [0, 1]."""
    shape = (whole_number("num_arms", num_arms),)
    return Bandit(
        Bernoulli(), _each_key(key, instances, lambda key: jax.random.uniform(key, shape))
    )


def random_linear(key: Array, *, instances: int, num_arms: int, dimension: int) -> LinearBandit:
    """A stack of linear bandits whose arms and θ are uniform on the unit sphere."""
    shape = (whole_number("num_arms", num_arms) + 1, whole_number("dimension", dimension))
    vectors = _each_key(key, instances, lambda key: jax.random.normal(key, shape))
    vectors /= jnp.linalg.norm(vectors, axis=-1, keepdims=True)
    return LinearBandit(vectors[:, 1:], vectors[:, 0])

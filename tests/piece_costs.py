"""The cost of each piece of a goal by SciPy, from textbook divergences and many starts."""

import jax.numpy as jnp
import numpy as np
from scipy import optimize
from scipy.special import rel_entr

# The divergence and the variance, given the family f.
LAWS = {
    "Gaussian": (
        lambda f, p, q: (p - q) ** 2 / (2 * np.square(f.std)),
        lambda f, q: np.square(f.std),
    ),
    "Bernoulli": (lambda f, p, q: rel_entr(p, q) + rel_entr(1 - p, 1 - q), lambda f, q: q - q * q),
    "Poisson": (lambda f, p, q: rel_entr(p, q) - p + q, lambda f, q: q),
    "Exponential": (lambda f, p, q: p / q - 1 - np.log(p / q), lambda f, q: q**2),
    "Gamma": (lambda f, p, q: f.shape * (p / q - 1 - np.log(p / q)), lambda f, q: q**2 / f.shape),
    "Geometric": (
        lambda f, p, q: rel_entr(p - 1, q - 1) - rel_entr(p, q),
        lambda f, q: q * q - q,
    ),
    "InverseGaussian": (lambda f, p, q: (p - q) ** 2 / (2 * p * q * q), lambda f, q: q**3),
}
LAWS |= {"Coin": LAWS["Bernoulli"], "Counts": LAWS["Poisson"]}


def divergence(family, p, q):
    return LAWS[type(family).__name__][0](family, np.asarray(p, float), np.asarray(q, float))


def variance(family, q):
    return LAWS[type(family).__name__][1](family, np.asarray(q, float))


def polyhedra(goal, answer, size):
    """For each piece (A, b), which is wrong where A v + b < 0; or None if it does not apply."""
    points = np.vstack([np.zeros(size), np.eye(size)])
    tables = np.array([goal.margins(jnp.asarray(x), jnp.asarray(answer)) for x in points], float)
    for table in np.moveaxis(tables.reshape(size + 1, len(np.atleast_1d(tables[0])), -1), 1, 0):
        table = table[:, table[0] > -np.inf]
        yield None if np.isinf(table).any() else ((table[1:] - table[0]).T, table[0])


def _cheapest(family, means, weights, rows, offsets):
    """Each arm's divergence at the closest point, or None if the piece is empty."""
    size, ends = len(means), (family.lowest + 1e-11, family.highest - 1e-11)
    deepest = optimize.linprog(
        np.r_[np.zeros(size), -1],
        np.c_[rows, np.ones(len(rows))],
        -offsets,
        bounds=[ends] * size + [(None, 0.1)],
    ).x
    if deepest[-1] < 1e-9:
        return None
    if (rows @ means + offsets <= 0).all():
        return np.zeros(size)
    # Where d is not convex, each local minimum has its own arms that rise far.
    far = [] if family.is_convex else means * (1 + np.r_[4 * np.eye(size), 40 * np.eye(size)])
    middle = np.clip(means, ends[0] + 0.02, ends[1] - 0.02)
    found = []
    for start in [middle, (deepest[:-1] + middle) / 2, *far]:
        point = optimize.minimize(
            lambda q: weights @ divergence(family, means, q),
            np.clip(start, *ends),
            jac=lambda q: weights * (q - means) / variance(family, q),
            method="SLSQP",
            bounds=[ends] * size,
            constraints=optimize.LinearConstraint(rows, ub=-offsets),
            options={"ftol": 1e-14, "maxiter": 200},
        ).x
        if (rows @ point + offsets < 1e-9).all():
            found.append(divergence(family, means, point))
    return min(found, key=lambda x: weights @ x)


def arm_costs(bandit, goal, answer, weights):
    """The costs (P,), inf for an empty piece, and each arm's divergence in each, (P, K)."""
    means, weights = np.asarray(bandit.means, float), np.asarray(weights, float)
    found = [
        piece and _cheapest(bandit.family, means, weights / weights.sum(), *piece)
        for piece in polyhedra(goal, answer, len(means))
    ]
    slopes = np.array([0 * means if x is None else x for x in found])
    return np.where([x is None for x in found], np.inf, slopes @ weights), slopes


def least_time(costs, slopes):
    """No weights beat this time, since none do against these alternatives alone."""
    slopes = slopes[np.isfinite(costs)]
    return optimize.linprog(np.ones(slopes.shape[1]), -slopes, -np.ones(len(slopes))).fun

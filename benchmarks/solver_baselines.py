"""The solvers' problems for CVXPY with Clarabel, to a gap of 1e-6.

CVXPY gets every advantage we know of: second-order cone forms (several times faster than
`matrix_frac`), compiled once with parameters, and solved only for the ε-optimal answers.
"""

import functools
from collections.abc import Callable

import cvxpy as cp
import numpy as np
from solver_cases import constraints_on

TOLERANCES = {"tol_gap_abs": 1e-6, "tol_gap_rel": 1e-6, "tol_feas": 1e-6}


def _solver(problem: cp.Problem, *parameters: cp.Parameter) -> Callable[..., float]:
    def solve(*values: np.ndarray) -> float:
        for parameter, value in zip(parameters, values, strict=True):
            parameter.value = value
        return problem.solve("CLARABEL", **TOLERANCES)

    return solve


def _within(pulls: cp.Expression) -> list[cp.Constraint]:
    given, total = constraints_on(pulls.size), cp.sum(pulls)
    box = [pulls >= given["floor"] * total, pulls <= given["cap"] * total]
    return [*box, given["within"].A @ pulls <= given["within"].b * total]


@functools.cache
def _design_program(num_arms: int, size: int, count: int, limited: bool) -> Callable[..., float]:
    arms, directions = cp.Parameter((num_arms, size)), cp.Parameter((count, size))
    pulls = cp.Variable((1, num_arms))
    shares, costs = (cp.Variable((count, num_arms)) for _ in range(2))
    each = np.ones((count, 1)) @ pulls
    top, *rest = (cp.vec(x, order="C") for x in (costs + each, 2 * shares, costs - each))
    constraints = [shares @ arms == directions, cp.sum(costs, axis=1) <= 1]
    if limited:
        constraints += _within(pulls[0])
    problem = cp.Problem(cp.Minimize(cp.sum(pulls)), [*constraints, cp.SOC(top, cp.vstack(rest))])
    return _solver(problem, arms, directions)


def _fewest_pulls(arms: np.ndarray, directions: np.ndarray, limited: bool = False) -> float:
    """The least total n with |y|² ≤ 1 under V_n⁻¹ for each direction y."""
    unit = abs(directions).max()
    return unit**2 * _design_program(*arms.shape, len(directions), limited)(arms, directions / unit)


def linear_time(
    arms: np.ndarray, theta: np.ndarray, epsilon: float, limited: bool = False
) -> float:
    values, times = arms @ theta, []
    for answer in np.flatnonzero(values > values.max() - epsilon):
        differences = np.delete(arms[answer] - arms, answer, axis=0)
        margins = differences @ theta + epsilon
        times.append(_fewest_pulls(arms, 2**0.5 * differences / margins[:, None], limited))
    return min(times)


def xy_variance(arms: np.ndarray) -> float:
    first, second = np.triu_indices(len(arms), 1)
    return _fewest_pulls(arms, arms[first] - arms[second])


@functools.cache
def _box_program(size: int) -> Callable[..., float]:
    factor, move = cp.Parameter((size, size)), cp.Variable(size)
    theta, direction, margin = cp.Parameter(size), cp.Parameter(size), cp.Parameter()
    constraints = [direction @ move >= margin, theta - move <= 1, theta - move >= -1]
    problem = cp.Problem(cp.Minimize(cp.sum_squares(factor @ move) / 2), constraints)
    return _solver(problem, factor, theta, direction, margin)


def divergence_in_a_box(arms: np.ndarray, theta: np.ndarray, answer: int, epsilon: float) -> float:
    """With one pull of each arm, in [−1, 1]^d. It takes one QP for each rival."""
    solve, factor = _box_program(len(theta)), np.linalg.cholesky(arms.T @ arms).T
    directions = np.delete(arms[answer] - arms, answer, axis=0)
    return min(solve(factor, theta, y, y @ theta + epsilon) for y in directions)


@functools.cache
def _pair_program(num_arms: int, m: int, limited: bool) -> Callable[..., float]:
    limits, pulls = cp.Parameter((m, num_arms - m)), cp.Variable((num_arms, 1))
    variances = cp.inv_pos(pulls)
    constraints = [variances[:m] + variances[m:].T <= limits] + (
        _within(pulls[:, 0]) if limited else []
    )
    return _solver(cp.Problem(cp.Minimize(cp.sum(pulls)), constraints), limits)


def top_m_time(means: np.ndarray, m: int, limited: bool = False) -> float:
    """For Gaussian arms of variance 1, whose means decrease."""
    limits = (means[:m, None] - means[None, m:]) ** 2 / 2
    unit = limits.min()
    return (
        _pair_program(len(means), int(m), limited)(np.minimum(limits / unit, 1e4 * len(means)))
        / unit
    )

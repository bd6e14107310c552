"""The reference cases in the library's own terms, and each model's piece costs by other means."""

import json
from pathlib import Path

import cvxpy as cp
import numpy as np
from piece_costs import polyhedra
from scipy import optimize
from scipy.special import expit, rel_entr

import jaxbandits as jb


def _bandit(model, costs):
    given = {name: np.array(value, float) for name, value in model.items() if name != "type"}
    match model["type"]:
        case "gaussian_linear":
            parts = given["arms"], given["theta"], given.get("answers"), given["std"]
            return jb.LinearBandit(*parts, costs=costs)
        case "logistic":
            return jb.LogisticBandit(given["arms"], given["theta"])
        case "finite_support":
            return jb.RatingsBandit(given["support"], given["probabilities"])
        case "gaussian_unknown_variance":
            family = jb.Gaussian(given["variances"] ** 0.5, known=False)
        case "gaussian":
            family = jb.Gaussian(given["std"])
        case name:
            family = getattr(jb, name.capitalize())()
    return jb.Bandit(family, given["means"], costs=costs)


_GOALS = {
    "threshold": jb.AboveLevel,
    "all_good": jb.AllGood,
    "beat_control": jb.BeatsControl,
    "best": jb.Best,
    "smallest": lambda **given: jb.Best(**given, lowest=True),
    "top_m": lambda rule, **given: jb.TopM(**given, pairwise=rule == "pairwise"),
}


def _cases():
    for file in "own_goals", "more_models":
        text = (Path(__file__).parent / "reference" / f"{file}.json").read_text()
        for case in json.loads(text)["cases"]:
            fields = dict(case["goal"])
            if (kind := fields.pop("type")) in _GOALS and fields.get("rule") != "mth_value":
                problem = _bandit(case["model"], case.get("costs")), _GOALS[kind](**fields)
                yield case["name"], (*problem, case)


REFERENCE = dict(_cases())


def _convex_cost(bandit, weights, rows, offsets):
    """From the definition: the least weighted KL over all the laws of the model in the piece."""
    constraints = []
    if isinstance(bandit, jb.RatingsBandit):
        laws = cp.Variable(bandit.probabilities.shape, nonneg=True)
        values, constraints = laws @ np.array(bandit.ratings), [cp.sum(laws, 1) == 1]
        divergences = cp.sum(cp.rel_entr(bandit.probabilities, laws), 1)
    elif isinstance(bandit, jb.Bandit):
        values, means = cp.Variable(len(weights)), bandit.means
        if isinstance(bandit.family, jb.Gaussian):
            divergences = cp.square((values - means) / bandit.family.std) / 2
        elif isinstance(bandit.family, jb.Poisson):
            divergences = cp.kl_div(means, values)
        else:
            divergences = cp.rel_entr(means, values) + cp.rel_entr(1 - means, 1 - values)
    else:
        theta = cp.Variable(len(bandit.theta))
        values, moved = bandit.problem.answers @ theta, bandit.arms @ theta
        if isinstance(bandit, jb.LinearBandit):
            divergences = cp.square((moved - bandit.means) / bandit.noise_std) / 2
        else:
            p = expit(bandit.arms @ bandit.theta)
            entropy = -rel_entr(p, 1) - rel_entr(1 - p, 1)
            divergences = cp.logistic(moved) - cp.multiply(p, moved) - entropy
    program = cp.Problem(
        cp.Minimize(weights @ divergences), [rows @ values <= -offsets, *constraints]
    )
    return program.solve(cp.CLARABEL, tol_gap_abs=1e-9, tol_gap_rel=1e-9)


def _studentised_cost(bandit, weights, rows, offsets):
    """From a start at which each arm in turn has moved far, and from the means."""
    means, spreads = np.asarray(bandit.means), np.square(bandit.family.std)
    moves = np.vstack([0 * means, np.eye(len(means)), -np.eye(len(means))]) * np.ptp(means)
    found = (
        optimize.minimize(
            lambda x: weights @ np.log1p((x - means) ** 2 / spreads) / 2,
            means + move,
            jac=lambda x: weights * (x - means) / (spreads + (x - means) ** 2),
            method="SLSQP",
            constraints=optimize.LinearConstraint(rows, ub=-offsets),
            options={"ftol": 1e-14, "maxiter": 200},
        )
        for move in moves
    )
    return min(x.fun for x in found if (rows @ x.x + offsets < 1e-9).all())


def least_cost(bandit, goal, answer, weights):
    unknown = not getattr(getattr(bandit, "family", None), "known", True)
    cost, total = _studentised_cost if unknown else _convex_cost, np.sum(weights)
    pieces = filter(None, polyhedra(goal, answer, len(bandit.values)))
    return total * min(cost(bandit, np.asarray(weights) / total, *piece) for piece in pieces)

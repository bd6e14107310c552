"""Constrained and shared allocations: reference cases, random ones, and CVXPY programs."""

import json
from pathlib import Path

import cvxpy as cp
import numpy as np
from library_problems import _GOALS, _bandit

import jaxbandits as jb


def _cases():
    text = (Path(__file__).parent / "reference/constrained.json").read_text()
    for case in json.loads(text)["cases"]:
        fields, given = dict(case["goal"]), case["constraints"]
        goal = _GOALS[fields.pop("type")](**fields)
        bandits = [_bandit(x, case.get("costs")) for x in case.get("models") or [case["model"]]]
        numbers = {name: np.array(x) for name, x in given.items()}
        yield (
            case["name"],
            (jb.stack(bandits) if "models" in case else bandits[0], goal, numbers, case),
        )


REFERENCE = dict(_cases())


def keywords(numbers):
    """From floor, cap, A and b."""
    found = {name: numbers[name] for name in ("floor", "cap") if name in numbers}
    return found | ({"within": jb.Polytope(numbers["A"], numbers["b"])} if "A" in numbers else {})


def excess(weights, numbers, total=1):
    """How far the amounts (..., K) are over their worst constraint, as shares of the total."""
    parts = [numbers.get("floor", 0) * total - weights, weights - numbers.get("cap", 1) * total]
    if "A" in numbers:
        parts.append(weights @ numbers["A"].T - numbers["b"] * total)
    return np.concatenate(parts, -1).max()


SHAPES = ("roomy", "equality", "banned arm", "pinned arm", "banned by a row", "full caps")


def random_constraints(rng, size, shape):
    """Floors, caps and three rows around a random point. Most shapes leave no interior."""
    point, rows = rng.dirichlet(np.full(size, 2.0)), rng.normal(size=(3, size))
    if "banned" in shape:
        point[-1] = 0
        point /= point.sum()
    floor = point * rng.uniform(0, 0.9, size) * (rng.random(size) < 0.5)
    cap, room = np.minimum(point + rng.uniform(0, 0.3, size), 1), rng.uniform(0, 0.1, 3)
    match shape:
        case "equality":
            rows[1], room[:2] = -rows[0], 0
        case "banned arm":
            cap[-1] = 0
        case "pinned arm":
            floor[0] = cap[0] = point[0]
        case "banned by a row":
            rows[0], room[0] = np.append(-np.ones(size - 1), 0), 0
        case "full caps":
            cap = point
    return {"floor": floor, "cap": cap, "A": rows, "b": rows @ point + room}


def convex_time(arms, directions, numbers, costs=None, objective="worst"):
    """The least cost at which V measures the rows of each instance's `directions` to within 1.

    |y|² under V⁻¹ is the least Σ parts² / weights with Σ parts * arms = y.
    """
    spent = cp.Variable(len(arms), nonneg=True)
    pulls = spent if costs is None else cp.multiply(spent, 1 / costs)
    total, times = cp.sum(pulls), cp.Variable(len(directions))
    rows = [cp.sum(spent) == 1, pulls >= numbers.get("floor", 0) * total]
    rows.append(pulls <= numbers.get("cap", 1) * total)
    if "A" in numbers:
        rows.append(numbers["A"] @ pulls <= numbers["b"] * total)
    unit = max(abs(own).max() for own in directions)
    for time, own in zip(times, directions, strict=True):
        parts, terms = (cp.Variable((len(own), len(arms))) for _ in range(2))
        rows += [parts @ arms == own / unit, cp.sum(terms, axis=1) <= time]
        for part, term in zip(parts, terms, strict=True):
            rows.append(cp.SOC(term + pulls, cp.vstack([2 * part, term - pulls])))
    aim = cp.max(times) if objective == "worst" else cp.sum(times) / len(directions)
    tight = {"tol_gap_abs": 1e-9, "tol_gap_rel": 1e-9, "tol_feas": 1e-9}
    return unit**2 * cp.Problem(cp.Minimize(aim), rows).solve("CLARABEL", **tight)


def directions_of(arms, theta, answer, epsilon):
    """Scaled so that the time of `answer` is the largest squared norm."""
    rivals = arms[answer] - np.delete(arms, answer, 0)
    return 2**0.5 * rivals / (rivals @ theta + epsilon)[:, None]


def correct_answers(arms, theta, epsilon):
    return np.flatnonzero(arms @ theta > (arms @ theta).max() - epsilon - 1e-12)

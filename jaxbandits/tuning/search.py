"""A search for the instance on which a threshold errs most."""

import math
from typing import Any, NamedTuple

import numpy as np
from jax import Array

from jaxbandits.goals import Goal
from jaxbandits.models.bandit import BaseBandit
from jaxbandits.models.checks import checked_bandit, checked_with_goal
from jaxbandits.numerics.tracing.checks import require, require_finite, require_scalar, whole_number
from jaxbandits.numerics.tracing.pytrees import Numeric, real_array, unstack
from jaxbandits.rules.strategy import Algorithm
from jaxbandits.stacking import stack
from jaxbandits.stopping.thresholds import AnyThreshold
from jaxbandits.tuning.auditing import Audit, audit_of
from jaxbandits.tuning.rare.geometry import Geometry
from jaxbandits.tuning.trials.instance_set import (
    Instances,
    InstanceSet,
    generator,
    some_instances,
    stream,
)

# How far beyond the boundary a wrong answer is put, as a share of the box's width.
_JUST = 1e-4
_TRIES = 20


class WorstInstance(NamedTuple):
    """The instance that erred most among those tried. A worse one may exist.

    Attributes:
        bandit: The instance.
        audit: Its audit at 95% confidence, on seeds that had no part in choosing it.
    """

    bandit: BaseBandit
    audit: Audit


class _Candidate(NamedTuple):
    bandit: Any
    errors: float = 0
    runs: int = 0


def worst_instance(
    key: Array,
    threshold: AnyThreshold,
    algorithm: Algorithm,
    bandit: Instances,
    goal: Goal,
    *,
    delta: float,
    lower: Numeric,
    upper: Numeric,
    rounds: int = 8,
    population: int = 16,
    runs: int = 1000,
    max_pulls: int = 10_000,
    tile_width: int | None = None,
) -> WorstInstance:
    """Searches a box of means, or of θ, for the instance on which a threshold errs most.

    Each round keeps the quarter of its instances that have erred most, and varies them. The error
    jumps where an answer turns wrong, so most new instances have some answers put just there.

    Args:
        key, threshold, algorithm, goal, delta, tile_width: As in `audit`, for one δ.
        bandit: Where to start: one instance, a stack, or a function that draws the first round.
            Only the means, or θ, are varied.
        lower, upper: The ends of the box: one number, or one for each mean or coordinate of θ.
        rounds: The rounds of the search.
        population: The instances in a round. It is raised to the size of the stack.
        runs: The runs on each instance in a round. The winner's audit has a whole round's.
        max_pulls: Where a run is cut off. The search does not count such a run as an error, and
            the default is low because it meets near ties.

    Example:
        options = {"lower": -2, "upper": 0, "rounds": 2}
        worst = jb.tuning.worst_instance(key, threshold, rule, many, goal, delta=0.05, **options)
        harder = {"usual": many, "worst": worst.bandit}  # for the next fit_threshold
    """
    require_scalar("delta", delta)
    population = whole_number("population", population, least=2)
    bandit, _ = checked_bandit(some_instances(stream(key, "search starts"), bandit, population))

    def set_of(bandit: BaseBandit) -> InstanceSet:
        return InstanceSet.checked(
            key, threshold, algorithm, bandit, goal, delta, max_pulls, tile_width
        )

    task = set_of(bandit).first
    if task.strategy.instance_axes() is not None:
        raise ValueError("the search makes new instances, so the rule cannot differ between them")
    rounds, runs = whole_number("rounds", rounds), whole_number("runs", runs)
    kept = [_Candidate(unstack(bandit, index)) for index in np.ndindex(bandit.batch_shape)]
    population = max(population, len(kept))
    box = _checked_box(lower, upper, [Geometry.of(own.bandit, task.goal) for own in kept])
    random = generator(stream(key, "search"))

    for number in range(rounds):
        parents = [kept[index % len(kept)].bandit for index in range(population - len(kept))]
        reach = 0.25 * 0.7**number
        tried = kept + [_Candidate(_vary(random, own, task.goal, box, reach)) for own in parents]
        instance_set = set_of(stack(own.bandit for own in tried))
        errors = instance_set.tally(stream(key, "search", number), runs).errors[:, 0]
        tried = [
            _Candidate(own.bandit, own.errors + new, own.runs + runs)
            for own, new in zip(tried, errors, strict=True)
        ]
        # A standard error is taken off, so that a lucky newcomer does not oust a proven one.
        tried.sort(key=lambda own: (math.sqrt(own.errors) - own.errors) / own.runs)
        kept = tried[: math.ceil(population / 4)]

    worst, fresh = kept[0].bandit, stream(key, "search", "audit")
    return WorstInstance(worst, audit_of(set_of(worst), fresh, population * runs))


def _checked_box(lower: Numeric, upper: Numeric, starts: list[Geometry]) -> np.ndarray:
    parameters = np.array([start.parameter for start in starts])
    box = np.empty((2, parameters.shape[1]))
    for row, (name, end) in enumerate({"lower": lower, "upper": upper}.items()):
        end = real_array(name, end, np.float64)
        if end.shape not in ((), box.shape[1:]):
            raise ValueError(f"{name} must be one number or {box.shape[1]}, got shape {end.shape}")
        require_finite(name, end)
        box[row] = end
    require(box[0] <= box[1], "lower must be at most upper", got=box[0])
    inside = abs(parameters - parameters.clip(*box)) <= 1e-6 * abs(parameters)
    message = "the bandit to start from must lie between lower and upper"
    require(inside, message, got=parameters, batch_ndim=1)
    return box


def _vary(random: np.random.Generator, bandit: Any, goal: Goal, box: Any, reach: float) -> Any:
    """A valid instance near this one, or this one if none turns up."""
    geometry, widths = Geometry.of(bandit, goal), box[1] - box[0]
    for _ in range(_TRIES):
        noise = reach * widths * random.normal(size=len(widths)) * (random.random() < 0.75)
        parameter = (geometry.parameter + noise).clip(*box)
        ranking = geometry.ranking(parameter)
        outside = ranking[geometry.size :]
        moved = outside[random.random(len(outside)) < random.uniform(0, 1.5)]
        # The shortest move that makes them wrong by a hair. On independent arms at ε = 0 that is
        # a near tie, which is why some candidates move no answer.
        directions = geometry.directions(moved, ranking[geometry.size - 1])
        hair = _JUST * np.linalg.norm(directions * widths, axis=1)
        margins = directions @ parameter + geometry.slack + hair
        parameter -= widths * np.linalg.lstsq(directions * widths, margins)[0]
        try:
            return checked_with_goal(bandit.with_parameter(parameter.clip(*box)), goal)[0]
        except ValueError:
            continue  # outside the family's range or the parameter set
    return bandit

"""The checks of what `advise` and `plan` are given, and the procedure that suits it."""

import dataclasses
from typing import Any

import numpy as np

from jaxbandits.advice.arm_procedure import ArmProcedure
from jaxbandits.advice.linear_procedure import LinearProcedure
from jaxbandits.advice.procedure import MOST_COUNT, Procedure
from jaxbandits.advice.split import Allowed
from jaxbandits.allocation.constraints import Constraints
from jaxbandits.families import Family
from jaxbandits.families.bounded import InRange
from jaxbandits.families.ratings import Ratings
from jaxbandits.families.shared.rewards import Rewards, Summary
from jaxbandits.goals import log_inverse
from jaxbandits.models.checks import checked_with_goal
from jaxbandits.models.independent.bandit import Problem
from jaxbandits.models.linear.bandit import LinearProblem
from jaxbandits.models.problem import BaseProblem
from jaxbandits.numerics.tracing.checks import (
    blaming,
    require,
    require_finite,
    require_positive,
    require_scalar,
    whole_number,
)
from jaxbandits.numerics.tracing.labels import Labels, has_labels, labelled_fields
from jaxbandits.numerics.tracing.pytrees import Numeric, cast_numbers, real_array
from jaxbandits.rules.identification.fixed import Uniform
from jaxbandits.rules.strategy import Strategy
from jaxbandits.stopping.thresholds import AnyThreshold

MOST_BATCH = 10**12
_PROCEDURES: dict[type, Any] = {Problem: ArmProcedure, LinearProblem: LinearProcedure}


@dataclasses.dataclass(frozen=True)
class Bounded:
    """A model for `advise`: rewards with any law on a range, such as revenue or ratings.

    Choose the range before the trial. The tighter it is, the sooner the trial stops.

    Attributes:
        low, high: The least and the largest reward that is possible.
    """

    low: float
    high: float

    def family(self) -> InRange:
        for name, end in vars(self).items():
            require_scalar(name, end)
        low, high = real_array("bounds", [self.low, self.high], np.float64).tolist()
        if not 0 < high - low < np.inf:
            raise ValueError(
                f"bounds must be finite, with the low one first; got {low:g}, {high:g}"
            )
        return InRange((low, high))


def problem_of(model: Any, num_arms: int, costs: Numeric = None) -> BaseProblem:
    if isinstance(model, Bounded):
        model = model.family()
    if isinstance(model, Family):
        model = Problem(model, num_arms)
    if not isinstance(model, BaseProblem):
        raise TypeError(
            "model must be a family such as jb.Bernoulli(), with the parentheses, "
            f"jb.Bounded(low, high) or jb.LinearProblem(arms); got {model!r:.60}"
        )
    model.require_number_rewards("advice")
    if type(model) not in _PROCEDURES:
        raise ValueError("advice does not serve a logistic model or a Model; use Strategy.decide")
    if isinstance(family := model.family, Ratings):
        model = Problem(InRange((family.lowest, family.highest)), model.num_arms, costs=model.costs)
    if costs is not None and model.costs is not None:
        raise ValueError("costs are set both in the model and as an argument; keep one")
    return model if costs is None else dataclasses.replace(model, costs=costs)


def checked_procedure(
    problem: BaseProblem,
    goal: Any,
    delta: Numeric,
    threshold: AnyThreshold | None,
    constraints: Constraints | None,
    arm_names: list[str] | None = None,
) -> Procedure:
    problem, goal, _ = checked_with_goal(cast_numbers(problem, np.float64), goal)
    if problem.batch_shape:
        raise ValueError("the model is a stack, but advice is for one experiment")
    kind, strategy = _PROCEDURES[type(problem)], Strategy(Uniform(), threshold=threshold)
    require_scalar("delta", delta)
    allowed = Allowed.checked(constraints or Constraints(), problem.num_arms, arm_names)
    strategy, _ = strategy.checked(problem, goal, np.float64)
    procedure = kind(strategy, problem, goal, log_inverse(delta, np.float64)[0], allowed)
    procedure.comparisons()
    return procedure


def checked_batch(name: str, batch: Any) -> int | None:
    return None if batch is None else whole_number(name, batch, most=MOST_BATCH)


def require_rival(procedure: Procedure) -> None:
    """With nothing to compare, any counts at all would say to stop."""
    procedure.goal.require_comparison(procedure.problem.num_values, procedure.answer_word)


def require_one_order(model: Any, **by_arm: Any) -> None:
    """Advice lists the arms by place, so labelled results must agree on their order."""
    known = Labels.of(model)
    for name, given in by_arm.items():
        if (rows := labelled_fields(given).get("A")) is not None:
            known.require_order(name, rows.T, ("arm", "constraint"))
        elif has_labels(given):
            known.require_order(name, given, ("arm", "rating")[: given.ndim])


def count_arms(pulls: Numeric, totals: Numeric, rewards: Any, histogram: Any) -> int:
    """From the one form in which the results were given."""
    forms = pulls is not None or totals is not None, rewards is not None, histogram is not None
    if sum(forms) != 1 or (pulls is None) != (totals is None):
        raise TypeError("give the results in one form: pulls and totals, rewards, or histogram")
    if rewards is not None:
        if not isinstance(rewards, list | tuple) and not hasattr(rewards, "dtype"):
            raise TypeError(f"rewards must be a list with an array an arm; got {rewards!r:.60}")
        return len(rewards)
    if histogram is not None:
        if not isinstance(histogram, list | tuple) or len(histogram) != 2:
            raise TypeError("histogram must be a pair: the values, and each arm's counts of them")
        return len(np.atleast_2d(real_array("the histogram's counts", histogram[1])))
    pulls = real_array("pulls", pulls)
    if pulls.ndim != 1 or not len(pulls):
        raise ValueError(f"pulls must have shape (K,), one number an arm; got {pulls.shape}")
    return len(pulls)


def checked_totals(
    problem: BaseProblem, pulls: Numeric, totals: Numeric, deviations: Numeric
) -> Summary:
    family, kind = problem.family, type(problem.family).__name__
    pulls, totals = (
        _for_each_arm(name, x, problem.num_arms)
        for name, x in (("pulls", pulls), ("totals", totals))
    )
    _require_counts("pulls", pulls)
    require_finite("totals", totals)
    require((pulls > 0) | (totals == 0), "totals must be 0 for an arm with no pulls", got=totals)
    if not family.in_support(family.typical(0.5)):
        message = (
            f"totals are sums of {kind} rewards, so they must be whole numbers (for others, use "
            "jb.Bounded(low, high) or jb.Gaussian(known=False))"
        )
        require(totals % 1 == 0, message, got=totals)
    means = np.where(pulls > 0, totals / np.maximum(pulls, 1), family.typical(1))
    family.check_means("totals / pulls", means)
    if deviations is not None:
        # One reward has no deviation, which NumPy and pandas write as NaN.
        deviations = np.where(pulls > 1, _for_each_arm("deviations", deviations, len(pulls)), 0)
        require_positive("deviations", deviations, or_zero=True)
    return family.of_totals(pulls, totals, deviations)


def checked_rewards(problem: BaseProblem, rewards: Any) -> Rewards:
    if len(rewards) != problem.num_arms:
        raise ValueError(f"rewards must have an array for each of {problem.num_arms} arms")
    arrays = [real_array("rewards", own, np.float64) for own in rewards]
    for arm, own in enumerate(arrays):
        if own.ndim != 1:
            raise ValueError(f"rewards must have an array an arm; arm {arm} has shape {own.shape}")
        with blaming(f"arm {arm}"):
            _require_possible(problem.family, own)
    arms = np.repeat(np.arange(len(arrays)), [len(own) for own in arrays])
    return Rewards(arms, np.concatenate(arrays), np.ones(len(arms)), len(arrays))


def checked_histogram(problem: BaseProblem, histogram: Any) -> Rewards:
    values = real_array("histogram", histogram[0], np.float64)
    known = Labels.of_scale(np.ravel(values))
    counts = known.ordered("the histogram's counts", histogram[1], ("arm", "rating"))
    counts = real_array("histogram", counts, np.float64)
    if values.ndim != 1 or counts.shape != (problem.num_arms, len(values)):
        raise ValueError(
            "histogram must hold values (V,), and counts with a row an arm and a column a value; "
            f"got shapes {values.shape} and {counts.shape}"
        )
    _require_counts("the histogram's counts", counts)
    _require_possible(problem.family, values)
    return Rewards.of_histogram(values, counts)


def _require_possible(family: Family, rewards: np.ndarray) -> None:
    require_finite("rewards", rewards)
    family.check_reward(rewards)


def _require_counts(name: str, counts: np.ndarray) -> None:
    require_finite(name, counts)
    whole = (counts >= 0) & (counts <= MOST_COUNT) & (counts % 1 == 0)
    require(whole, f"{name} must be whole numbers, at least 0 and below 2^53", got=counts)


def _for_each_arm(name: str, given: object, num_arms: int) -> np.ndarray:
    values = real_array(name, given, np.float64)
    if values.shape != (num_arms,):
        raise ValueError(
            f"{name} must have one number for each of {num_arms} arms, got shape {values.shape}"
        )
    return values

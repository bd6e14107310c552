"""Advice on a real experiment, from its counts alone."""

from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from jaxbandits.advice import split
from jaxbandits.advice.arm_procedure import ArmProcedure
from jaxbandits.advice.linear_procedure import LinearProcedure
from jaxbandits.advice.outlook import Outlook, compiled
from jaxbandits.advice.procedure import MOST_COUNT, Procedure, require_intact
from jaxbandits.allocation.arguments import checked_floor
from jaxbandits.allocation.paths import path_for
from jaxbandits.families import Family
from jaxbandits.goals import Goal, log_inverse
from jaxbandits.models.checks import AnyProblem, checked_with_goal
from jaxbandits.models.independent import Problem
from jaxbandits.numerics.checks import require, require_finite, require_scalar, whole_number
from jaxbandits.numerics.pytrees import Numeric, cast_numbers, is_traced, real_array
from jaxbandits.rules.identification.fixed import Uniform
from jaxbandits.rules.strategy import Strategy

MOST_BATCH = 10**12


class Advice(NamedTuple):
    """What the counts say. Arrays are NumPy's, and numbers are Python's.

    Attributes:
        stop: Whether the evidence is above the threshold.
        answer: The index of the answer, or for `TopM` an array of them. Until `stop` it is a guess.
        evidence: The generalised likelihood ratio against the answer being wrong.
        threshold: What the evidence must exceed.
        weights: Each arm's share of the next batch, (K,). All are positive.
        next_pulls: Those shares as whole pulls that add up to `batch`. None without a `batch`.
        means: The estimate for each arm, or each answer of a linear model. NaN if there is none.
        lower, upper: With probability 1 − δ, every true mean is between them at every look.
        remaining_pulls: Roughly how many more it would take if the means stayed as they are.
            0 after `stop`, inf for an exact tie, and NaN while some mean is unknown.
        suggested_epsilon: If the leaders look tied, the least ε at which these counts would stop,
            rounded up to two digits. Otherwise None.
        proven: Whether a theorem bounds the chance of stopping with a wrong answer by δ.
    """

    stop: bool
    answer: Any
    evidence: float
    threshold: float
    weights: np.ndarray
    next_pulls: np.ndarray | None
    means: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    remaining_pulls: float
    suggested_epsilon: float | None
    proven: bool


def advise(
    model: Family | AnyProblem,
    pulls: Numeric,
    totals: Numeric,
    goal: Goal,
    *,
    delta: float,
    batch: int | None = None,
    floor: float | None = None,
    threshold: Any = None,
) -> Advice:
    """Says whether an experiment can stop, with which answer, and how to split its next batch.

    It keeps no state, and may be asked as often as you like: the chance that it ever stops with a
    wrong answer is at most δ. The split may depend on past results in any way, but not on who
    receives an arm: assign each trial at random. It works in float64, outside `jit`.

    Args:
        model: The family of the rewards, such as `Bernoulli()`, or a `LinearProblem` with the
            features of the arms.
        pulls: How often each arm has been pulled, (K,).
        totals: The sum of each arm's rewards, (K,): for Bernoulli rewards, its successes.
        goal: `Best` or `TopM`. Higher means are better.
        delta: The chance of error allowed.
        batch: The size of the next batch. None assumes `remaining_pulls`, kept between a tenth
            of the pulls so far and all of them.
        floor: The least share of the batch for each arm, at most 1/K.
        threshold: None means a proven one that suits the model.

    Example:
        advice = jb.advise(jb.Bernoulli(), [4000, 4000], [400, 560], jb.Best(), delta=0.05)
        assert advice.stop and advice.answer == 1
    """
    if is_traced(model, pulls, totals, goal, delta, batch, floor, threshold):
        raise TypeError("advise takes concrete counts, so call it outside jit, vmap and grad")
    labels = [list(counts.axes[0]) for counts in (pulls, totals) if hasattr(counts, "axes")]
    if labels[1:] and labels[0] != labels[1] and set(labels[0]) == set(labels[1]):
        raise ValueError("pulls and totals list the arms in different orders; reindex one of them")
    pulls, totals = real_array("pulls", pulls, np.float64), real_array("totals", totals, np.float64)
    with jax.enable_x64(True):
        procedure = checked_procedure(_problem(model, pulls), goal, delta, threshold, floor)
        _check_counts(procedure.problem, pulls, totals)
        require_rival(procedure)
        size = None if batch is None else whole_number("batch", batch, most=MOST_BATCH)
        outlook, target, bounds = _survey(procedure, pulls, totals)
        decision = jax.device_get(outlook.decision())
        stop = bool(decision.stop)
        require_intact(decision.evidence, decision.threshold, target, outlook.target)
        remaining = 0.0 if stop else outlook.remaining_pulls()
        weights, whole = _share(pulls, np.asarray(target), procedure.floor, size, remaining)
        return Advice(
            stop,
            decision.answer if decision.answer.ndim else int(decision.answer),
            float(decision.evidence),
            float(decision.threshold),
            weights,
            whole,
            **jax.device_get(bounds)._asdict(),
            remaining_pulls=remaining,
            suggested_epsilon=None if stop else outlook.suggested_epsilon(),
            proven=procedure.is_proven(),
        )


def checked_procedure(problem: Any, goal: Any, delta: Any, threshold: Any, floor: Any) -> Procedure:
    problem, goal, _ = checked_with_goal(cast_numbers(problem, np.float64), goal)
    if problem.batch_shape:
        raise ValueError("the model is a stack, but advice is for one experiment")
    plain = problem.costs is None and not getattr(problem, "noise_differs", False)
    if not plain or not path_for(problem, goal).is_classic:
        raise ValueError(
            "advice is for Best and TopM of the highest, on arms of a known variance with an "
            "additive epsilon, and for Best on a linear bandit with one noise level, all without "
            "costs; for any other problem, use Strategy.decide"
        )
    kind = ArmProcedure if isinstance(problem, Problem) else LinearProcedure
    strategy = Strategy(Uniform(), threshold=threshold, recommend=kind.recommend)
    require_scalar("delta", delta)
    floor, _ = checked_floor(0 if floor is None else floor, problem.num_arms, np.float64)
    strategy, _ = strategy.checked(problem, goal, np.float64)
    procedure = kind(strategy, problem, goal, log_inverse(delta, np.float64)[0], floor)
    procedure.comparisons()
    return procedure


def require_rival(procedure: Procedure) -> None:
    """With nothing to compare, any counts at all would say to stop."""
    count, wanted, kind = procedure.problem.num_values, procedure.goal.size, procedure.answer_word
    if count <= wanted:
        raise ValueError(
            f"the best {wanted} of {count} leaves nothing to compare; give every {kind} of the "
            "experiment, including any with no pulls yet"
        )


@compiled
def _survey(procedure: Procedure, pulls: Array, totals: Array) -> Any:
    """The outlook, the cautious target of the split, and the intervals."""
    state = procedure.state(pulls, totals)
    cautious, optimal = jax.vmap(procedure.target_weights, (None, 0))(
        state, np.array([True, False])
    )
    outlook = Outlook(procedure, state, optimal, procedure.closest_race(state))
    return outlook, cautious, procedure.intervals(state)


def _share(
    pulls: np.ndarray, target: np.ndarray, floor: Any, batch: int | None, remaining: float
) -> tuple[np.ndarray, np.ndarray | None]:
    if batch is None:
        so_far = max(pulls.sum(), len(pulls))
        size = np.clip(remaining, so_far / 10, so_far) if remaining > 0 else so_far
        return split.batch_weights(pulls, target, size, floor), None
    floor = split.floor_in_pulls(floor, batch, len(pulls))
    weights = split.batch_weights(pulls, target, batch, floor)
    return weights, split.whole_pulls(weights, batch, pulls)


def _problem(model: Any, pulls: np.ndarray) -> AnyProblem:
    if pulls.ndim != 1 or not len(pulls):
        raise ValueError(f"pulls must have shape (K,), one number an arm; got {pulls.shape}")
    if isinstance(model, Family):
        return Problem(model, len(pulls))
    if not isinstance(model, AnyProblem):
        raise TypeError(
            "model must be a family such as jb.Bernoulli(), with the parentheses, or "
            f"jb.LinearProblem(arms); got {model!r:.60}"
        )
    return model


def _check_counts(problem: Any, pulls: np.ndarray, totals: np.ndarray) -> None:
    for name, counts in (("pulls", pulls), ("totals", totals)):
        if counts.shape != (problem.num_arms,):
            raise ValueError(
                f"{name} must have one number for each of {problem.num_arms} arms, got shape "
                f"{counts.shape}"
            )
        require_finite(name, counts)
    whole = (pulls >= 0) & (pulls <= MOST_COUNT) & (pulls % 1 == 0)
    require(whole, "pulls must be whole numbers, at least 0 and below 2^53", got=pulls)
    require((pulls > 0) | (totals == 0), "totals must be 0 for an arm with no pulls", got=totals)
    family, kind = problem.family, type(problem.family).__name__
    if not family.in_support(family.typical(0.5)):
        message = f"totals are sums of {kind} rewards, so they must be whole numbers"
        require(totals % 1 == 0, message, got=totals)
    family.check_means(
        "totals / pulls", np.where(pulls > 0, totals / np.maximum(pulls, 1), family.typical(1))
    )

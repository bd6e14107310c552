"""Advice on a real experiment, from its results alone."""

import math
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from jaxbandits.advice import arguments, model_checks
from jaxbandits.advice.arguments import Bounded
from jaxbandits.advice.extrapolation import Outlook, compiled
from jaxbandits.advice.model_checks import Doubt, Spelling
from jaxbandits.advice.procedure import Intervals, Procedure, require_intact
from jaxbandits.advice.split import share_out
from jaxbandits.allocation.constraints import Constraints
from jaxbandits.families import Family
from jaxbandits.families.shared.rewards import Summary
from jaxbandits.goals import Goal
from jaxbandits.models.parameter_sets import Polytope
from jaxbandits.models.problem import BaseProblem
from jaxbandits.numerics.tracing.pytrees import Numeric, is_traced
from jaxbandits.rules.state import State
from jaxbandits.stopping.thresholds import AnyThreshold


class Advice(NamedTuple):
    """What the results say. Arrays are NumPy's, and numbers are Python's.

    Attributes:
        stop: Whether the evidence is above the threshold, and no check of the model has failed.
        answer: The index of the answer; for `TopM` an array of them, and for the other goals a
            mask. Until `stop` it is a guess.
        evidence: Against the answer being wrong: the generalised likelihood ratio, or ln e.
        threshold: What the evidence must exceed.
        weights: Each arm's share of the next batch, (K,). Positive if the constraints allow.
        next_pulls: Those shares as whole pulls that add up to `batch`. None without a `batch`.
        means: The estimate for each arm, or each answer of a linear model. NaN if there is none.
        lower, upper: With probability 1 − δ, every true mean is between them at every look.
        remaining_pulls: Roughly how many more it would take if the means stayed as they are.
            0 after `stop`, inf for an exact tie, and NaN while some mean or variance is unknown
            or a check fails.
        suggested_epsilon: If the closest race looks tied, the least ε at which these results would
            stop, rounded up to two digits. Otherwise None, as also where ε must be fixed first.
        proven: Whether a theorem bounds the chance of stopping with a wrong answer by δ.
        reference: The index of the control, if the goal has one, or else of the leader.
        differences: Each of the `means`, less that of the `reference`.
        difference_lower, difference_upper: With probability 1 − δ, every true difference is
            between them at every look, whichever arm leads then.
        test: The name of the threshold.
        doubts: What the results show against the model, and what to do about it.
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
    reference: int
    differences: np.ndarray
    difference_lower: np.ndarray
    difference_upper: np.ndarray
    test: str
    doubts: tuple[str, ...]


def advise(
    model: Family | Bounded | BaseProblem,
    pulls: Numeric = None,
    totals: Numeric = None,
    goal: Goal | None = None,
    *,
    delta: float,
    batch: int | None = None,
    floor: Numeric = None,
    cap: Numeric = None,
    within: Polytope | None = None,
    threshold: AnyThreshold | None = None,
    costs: Numeric = None,
    deviations: Numeric = None,
    rewards: Any = None,
    histogram: Any = None,
) -> Advice:
    """Says whether an experiment can stop, with which answer, and how to split its next batch.

    It keeps no state, and may be asked as often as you like: the chance that it ever stops with a
    wrong answer is at most δ. The split may depend on past results in any way, but not on who
    receives an arm: assign each trial at random. It works in float64, outside `jit`.

    It checks the model against the results, as far as their form allows. While a check fails,
    `stop` and `proven` are false, and `doubts` says why.

    The answer tested is the natural one at the estimate, or for `Best` on a linear model the one
    with the most evidence. A race looks tied when its margin is below two standard errors.
    `remaining_pulls` can be far off while a lead is within its noise. With `SelfNormalized`,
    `proven` takes your bound on θ on trust.

    The split aims at the optimal allocation of the estimate, and the batch goes to the arms
    furthest behind it. To be cautious, margins are widened until each race is won by one standard
    error, rates get half an event added, an arm with no pulls is served first, and after t pulls
    each of K arms has a share of at least 1/(2√(Kt)). Under `EValue`, arms far behind get more, as
    their e-values lag the GLR most. The allocation is the optimal one under any constraints.
    Whole pulls keep floors and caps whenever the batch is large enough to allow it.

    Args:
        model: The family of the rewards, such as `Bernoulli()` or `Gaussian(known=False)`, or
            `Bounded(low, high)`, or a `LinearProblem` with the features of the arms.
        pulls: How often each arm has been pulled, (K,).
        totals: The sum of each arm's rewards, (K,): for Bernoulli rewards, its successes.
        goal: Any goal. It is required.
        delta: The chance of error allowed.
        batch: The size of the next batch. None assumes `remaining_pulls`, kept between a tenth
            of the pulls so far and all of them.
        floor: The least share of the batch: one for all arms, at most 1/K, or one for each.
        cap: The largest share of the batch, likewise.
        within: A `Polytope(A, b)` that asks for A @ weights ≤ b.
        threshold: None means `EValue()` wherever it serves, and else a proven one. Choose it before
            the trial.
        costs: What a pull of each arm costs, (K,). The split then spends the least.
        deviations: For an unknown variance, beside `pulls` and `totals`: the standard deviation of
            each arm's rewards, with the divisor n − 1.
        rewards: In place of `pulls` and `totals`: a list with the array of each arm's rewards.
        histogram: In their place too: the values (V,), and how often each arm gave them, (K, V).

    Example:
        advice = jb.advise(jb.Bernoulli(), [4000, 4000], [400, 560], jb.Best(), delta=0.05)
        assert advice.stop and advice.answer == 1
    """
    by_arm = {"pulls": pulls, "totals": totals, "deviations": deviations}
    by_arm |= (constraints := Constraints(floor, cap, within))._asdict()
    if is_traced(model, list(by_arm.values()), goal, delta, batch, threshold, costs, histogram):
        raise TypeError("advise takes concrete counts, so call it outside jit, vmap and grad")
    count = arguments.count_arms(pulls, totals, rewards, histogram)
    counted = histogram and histogram[1]
    arguments.require_one_order(model, **by_arm, costs=costs, rewards=rewards, histogram=counted)
    with jax.enable_x64(True):
        problem = arguments.problem_of(model, count, costs)
        procedure = arguments.checked_procedure(problem, goal, delta, threshold, constraints)
        problem, names, words = procedure.problem, list(range(problem.num_arms)), Spelling()
        if pulls is not None:
            summary, doubts = arguments.checked_totals(problem, pulls, totals, deviations), []
            if deviations is not None:
                doubts = model_checks.about_skew(names, summary, words)
        elif deviations is not None:
            raise TypeError("deviations go with pulls and totals")
        else:
            if rewards is not None:
                listed = arguments.checked_rewards(problem, rewards)
            else:
                listed = arguments.checked_histogram(problem, histogram)
            summary = problem.family.of_rewards(listed)
            doubts = model_checks.about_rewards(names, listed, problem.family, words)
    doubts += procedure.doubts(names, summary, words)
    return advice_on(procedure, summary, arguments.checked_batch("batch", batch), doubts)


def advice_on(
    procedure: Procedure, summary: Summary, batch: int | None, doubts: list[Doubt]
) -> Advice:
    arguments.require_rival(procedure)
    if not all(np.isfinite(part).all() for part in jax.tree.leaves(summary)):
        raise ValueError("the rewards are too large to add up; rescale them")
    with jax.enable_x64(True):
        outlook, target, bounds = _survey(procedure, summary)
        decision, bounds = jax.device_get((outlook.decision(), bounds))
        reference = procedure.goal.reference_value(decision.answer, bounds.means)
        if getattr(procedure.goal, "multiplicative", False) and bounds.means[reference] < 0:
            doubts = [*doubts, model_checks.NEGATIVE_BASE]
        refuted = any(doubt.plain for doubt in doubts)
        stop = bool(decision.stop) and not refuted
        require_intact(decision.evidence, decision.threshold, target, outlook.target)
        feasible = procedure.allowed.in_whole_pulls(batch)
        remaining = math.nan if refuted else 0.0 if stop else outlook.remaining_pulls(feasible)
        weights, whole = share_out(summary.pulls, np.asarray(target), feasible, batch, remaining)
        gaps = jax.device_get(_differences(procedure, outlook.state, np.int64(reference)))
        return Advice(
            stop,
            decision.answer if decision.answer.ndim else decision.answer.item(),
            float(decision.evidence),
            float(decision.threshold),
            weights,
            whole,
            **bounds._asdict(),
            remaining_pulls=remaining,
            suggested_epsilon=None if stop or refuted else outlook.suggested_epsilon(),
            proven=procedure.is_proven() and not refuted,
            reference=reference,
            differences=gaps.means,
            difference_lower=gaps.lower,
            difference_upper=gaps.upper,
            test=procedure.strategy.test,
            doubts=tuple(doubt.note for doubt in doubts),
        )


@compiled
def _survey(procedure: Procedure, summary: Summary) -> Any:
    """The outlook, the cautious target of the split, and the intervals."""
    state = procedure.state(summary)
    cautious, optimal = jax.lax.map(
        lambda caution: procedure.target_weights(state, caution), np.array([True, False])
    )
    outlook = Outlook(procedure, state, optimal, procedure.closest_race(state))
    return outlook, cautious, procedure.intervals(state)


@compiled
def _differences(procedure: Procedure, state: State, reference: Array) -> Intervals:
    return procedure.differences(state, reference)

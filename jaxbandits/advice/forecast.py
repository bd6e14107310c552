"""How long an experiment is likely to take, as advised and with an even split."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxbandits.advice import arguments
from jaxbandits.advice.planning import Truth, simulate, truth_of
from jaxbandits.advice.procedure import MOST_COUNT, Procedure
from jaxbandits.allocation.constraints import Constraints
from jaxbandits.goals import Goal
from jaxbandits.models.bandit import BaseBandit
from jaxbandits.models.checks import checked_bandit, checked_with_goal
from jaxbandits.models.parameter_sets import Polytope
from jaxbandits.numerics.tracing.checks import whole_number
from jaxbandits.numerics.tracing.pytrees import Numeric, is_traced
from jaxbandits.stopping.thresholds import AnyThreshold

_MOST_BATCHES = 100_000
# Past these, the simulation would take more memory than a laptop has, or most of an hour.
_MOST_COUNTS, _MOST_WORK = 10**7, 10**9


class Forecast(NamedTuple):
    """Simulated runs of one procedure. A field that ends in `_error` is a standard error."""

    median_batches: float
    p90_batches: float
    decided_in_time: float
    decided_in_time_error: float
    wrong_calls: int
    reward_given_up: float
    reward_given_up_error: float
    cut_off: int
    cost: float
    cost_error: float


class Plan(NamedTuple):
    """What to expect.

    Each forecast has `median_batches` and `p90_batches` (inf if among the runs `cut_off`), and the
    count of `wrong_calls`. It has the share `decided_in_time`, and the mean `reward_given_up` and
    `cost` until the decision or the deadline, each with its standard error as `..._error`.

    Attributes:
        advised: The forecast for following `advise` after every batch.
        even: That for an even split, which stops by the same rule and keeps to no constraint.
        e_value: `advised` if the test is `EValue`, and else None.
        proven: Whether a theorem bounds the chance of a wrong call by δ.
        test: The name of the threshold.
    """

    advised: Forecast
    even: Forecast
    e_value: Forecast | None
    proven: bool
    test: str


def plan(
    bandit: BaseBandit,
    goal: Goal,
    *,
    delta: float,
    batch: int,
    deadline: int,
    floor: Numeric = None,
    cap: Numeric = None,
    within: Polytope | None = None,
    threshold: AnyThreshold | None = None,
    max_batches: int | None = None,
    runs: int = 1000,
    seed: int = 0,
) -> Plan:
    """Simulates an experiment that asks `advise` after every batch, on a guess at the truth.

    Args:
        bandit: The guess: a `Bandit`, `RatingsBandit` or `LinearBandit`, with any costs.
        goal, delta, floor, cap, within, threshold: As for `advise`.
        batch: The pulls between two looks. Its size does not change the time that this takes.
        deadline: The number of batches that you can afford.
        max_batches: Where runs are cut off. None means 10 deadlines.
        runs: The experiments in each forecast.
        seed: Of their rewards.

    Example:
        guess = jb.Bandit(jb.Bernoulli(), [0.10, 0.14])
        found = jb.plan(guess, jb.Best(), delta=0.05, batch=1000, deadline=10, runs=100)
        assert found.test == "EValue" and found.advised.median_batches < 10
    """
    constraints = Constraints(floor, cap, within)
    if is_traced(bandit, goal, delta, constraints, threshold):
        raise TypeError("plan takes concrete numbers, so call it outside jit, vmap and grad")
    arguments.require_one_order(bandit, **constraints._asdict())
    with jax.enable_x64(True):
        bandit, _, _ = checked_with_goal(checked_bandit(bandit, np.float64)[0], goal)
        if bandit.batch_shape:
            raise ValueError("the bandit is a stack, but a plan is for one experiment")
        problem = arguments.problem_of(bandit.problem, bandit.problem.num_arms)
        procedure = arguments.checked_procedure(problem, goal, delta, threshold, constraints)
        sizes = checked_sizes(procedure, batch, deadline, max_batches, runs)
        seed = whole_number("seed", seed, least=0, most=MOST_COUNT)
        return plan_for(procedure, truth_of(bandit), sizes, seed)


def checked_sizes(
    procedure: Procedure,
    batch: int,
    deadline: Any,
    last: Any,
    runs: int,
    spelled: Callable[[str], str] = str,
) -> dict[str, int]:
    """`spelled` gives an argument's name as the user wrote it."""
    arguments.require_rival(procedure)
    batch = whole_number(spelled("batch"), batch, most=arguments.MOST_BATCH)
    deadline = whole_number(spelled("deadline"), deadline, most=_MOST_BATCHES)
    last = min(10 * deadline, _MOST_BATCHES) if last is None else last
    last = whole_number(spelled("max_batches"), last, least=deadline, most=_MOST_BATCHES)
    if batch * last > MOST_COUNT:
        raise ValueError(f"{last:,} batches of {batch:,} are over the limit of 2^53 pulls")
    most_runs = min(
        _MOST_COUNTS // procedure.problem.num_arms, _MOST_WORK // (last * procedure.comparisons())
    )
    runs = whole_number(spelled("runs"), runs, least=2)
    if runs > most_runs:
        raise ValueError(
            f"{spelled('runs')} {runs} is over the limit of {most_runs:,} for these arms and "
            f"{last:,} batches; lower {spelled('runs')} or {spelled('max_batches')}"
        )
    return {"batch": batch, "deadline": deadline, "max_batches": last, "runs": runs}


def plan_for(procedure: Procedure, truth: Truth, sizes: dict[str, int], seed: int) -> Plan:
    problem, goal, test = procedure.problem, procedure.goal, procedure.strategy.test
    means = -truth.means if getattr(goal, "lowest", False) else truth.means
    costs = np.ones(problem.num_arms) if problem.costs is None else problem.costs

    def forecast(*, even: bool) -> Forecast:
        batches, wrong, pulls = simulate(seed, procedure, truth, even=even, **sizes)
        return Forecast(  # type: ignore[call-arg]
            *np.quantile(batches, [0.5, 0.9], method="inverted_cdf").tolist(),
            *_with_error(batches <= sizes["deadline"]),
            int(wrong.sum()),
            *_with_error(pulls @ (means.max() - means)),
            int(np.isinf(batches).sum()),
            *_with_error(pulls @ costs),
        )

    advised = forecast(even=False)
    e_value = advised if test == "EValue" else None
    return Plan(advised, forecast(even=True), e_value, procedure.is_proven(), test)


def _with_error(values: np.ndarray) -> tuple[float, float]:
    return float(values.mean()), float(values.std(ddof=1) / math.sqrt(len(values)))

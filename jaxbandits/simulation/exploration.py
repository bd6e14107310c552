"""Simulated identification with a fixed budget, and the error at any time before it."""

from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandits.allocation.arguments import answer_unless_invalid, blank_answer
from jaxbandits.allocation.precision import widening
from jaxbandits.goals import Goal, require_goal
from jaxbandits.models.bandit import BaseBandit
from jaxbandits.numerics import random
from jaxbandits.numerics.tracing.ownership import holds_users_code, overridden
from jaxbandits.numerics.tracing.pytrees import Numeric, is_traced, pytree, static
from jaxbandits.rules.rule import SamplingRule
from jaxbandits.rules.state import State
from jaxbandits.rules.strategy import Algorithm
from jaxbandits.simulation import engine
from jaxbandits.simulation.batch import (
    RunRange,
    in_pieces,
    refusing_derivatives,
    require_intact,
    simulation,
)
from jaxbandits.simulation.feedback import in_batches
from jaxbandits.simulation.play import Block, RunSetup, reward_words, step_keys
from jaxbandits.simulation.task import Task, checked_times

# With fewer pulls than this for each arm in a stretch, on average, single pulls are as quick.
_PULLS_FOR_A_SUM = 8


@pytree
class Exploration:
    """What each run would have answered at each time, with axes ([instance,] run, time, ...).

    A run that could not be made, because traced input was invalid or the rule gave NaN, has the
    answer −1, is not correct, and has NaN for its simple regret.

    Attributes:
        times: The numbers of pulls, ending at the budget.
        answer: In the form that `identify` gives.
        correct: Whether the answer is correct for the goal, with its ε.
        simple_regret: How far the answer is from exact, whatever ε forgives. For `Best` and `TopM`
            it is the gap from the best, or m-th best, to the worst value chosen; for a mask, the
            largest distance from its bar of a value with the wrong flag; for a goal of your own,
            the largest amount by which all margins of a piece are negative.
        pulls: The pulls of each arm at the budget, as ([instance,] run, arm).
    """

    times: Array
    answer: Array
    correct: Array
    simple_regret: Array
    pulls: Array


class _Answers(NamedTuple):
    looks: tuple[Array, Array, Array]  # the answer, its correctness and its regret at each time
    pulls: Array
    intact: Array
    ended: Array


@pytree
class _AnswerRecorder:
    goal: Any
    values: Array
    errors: Array
    times: Array  # at which answers are read; they may repeat
    blank: _Answers
    most_pulls: int | None = static()

    most_tiles: ClassVar[int] = 16
    simulate: ClassVar[Any] = staticmethod(engine.simulate_in_step)

    @classmethod
    def setup(cls, task: Task, key: random.Words) -> RunSetup:
        bandit, times, state = task.bandit, task.times, task.first_state()
        if task.batch_size is not None:
            # Only the budget cuts a batch short, so other times get the last answer before them.
            times = jnp.where(times == times[-1], times, times - times % task.batch_size)
        answer = jnp.asarray(blank_answer(bandit, task.goal))
        look = answer, jnp.array(False), jnp.zeros((), state.dtype)
        looks: Any = tuple(jnp.broadcast_to(x, (len(times), *x.shape)) for x in look)
        blank = _Answers(looks, jnp.zeros_like(state.pulls), task.valid, jnp.array(False))
        recorder = cls(
            task.goal, bandit.values, bandit.value_errors, times, blank, bandit.problem.most_pulls
        )
        player = _Explorer(task.rule, answer)
        instance = RunSetup(key, bandit.law, bandit.means, player, state, recorder, times)
        return in_batches(instance, task.batch_size)

    @staticmethod
    def bytes_per_run(task: Task) -> int:
        answer = blank_answer(task.bandit, task.goal).size
        return 4 * task.bandit.problem.num_arms + (9 + 4 * answer) * len(task.times)

    def start(self) -> _Answers:
        return self.blank

    def observe(self, record: _Answers, block: Block) -> _Answers:
        def keep(index: Array, carry: Any) -> Any:
            (looks, intact), step = carry, self.times[index] - block.times[0]
            answer, sound = (x[step] for x in block.assessments)
            correct = self.goal.is_correct(self.values, answer, self.errors)
            look = answer, correct, self.goal.simple_regret(self.values, answer)
            pairs = zip(looks, look, strict=True)
            looks = tuple(jax.lax.dynamic_update_index_in_dim(*pair, index, 0) for pair in pairs)
            return looks, intact & sound

        ends = block.times[0], block.times[-1] + 1
        first, last = ((self.times < end).sum(dtype=jnp.int32) for end in ends)
        looks, intact = jax.lax.fori_loop(first, last, keep, (record.looks, record.intact))
        end = (
            self.times[-1] if self.most_pulls is None else self.times[-1].clip(max=self.most_pulls)
        )
        pulls, known = block.pulls_before(end, len(record.pulls))
        return _Answers(looks, record.pulls + pulls, intact & known, last == len(self.times))

    def finished(self, record: _Answers) -> Array:
        return record.ended | ~record.intact


@pytree
class _PhaseRecorder(_AnswerRecorder):
    """Between two times or ends of phases, each arm's rewards are drawn as one sum."""

    simulate: ClassVar[Any] = staticmethod(engine.simulate_whole)

    def play(self, setup: RunSetup, number: Array) -> _Answers:
        rule, first = setup.player.rule, setup.state.replace(rounding_carry=None)

        def stretch(carry: Any, end: Array) -> Any:
            state = first.replace(**carry)
            key = random.as_key(step_keys(setup, number, end))
            added = rule.next_pulls(state, end - state.time, random.seed_of(key, 0))
            sums = setup.law.summed(reward_words(setup, number, end), setup.means, added)
            memory = state.memory._replace(seed=random.seed_of(key, 1))
            state = state.replace(
                time=end, pulls=state.pulls + added, totals=state.totals + sums, memory=memory
            )
            state = state.replace(memory=rule.observe(state, None, None))
            return {name: getattr(state, name) for name in carry}, setup.player.assess(state, key)

        start = {name: getattr(first, name) for name in ("time", "pulls", "totals", "memory")}
        ends = jnp.sort(jnp.concatenate([first.phase_ends[:-1], self.times]))
        looks: Any
        last, looks = jax.lax.scan(stretch, start, ends)
        answers, sound = looks
        answers = answers[jnp.searchsorted(ends, self.times, method="compare_all")]
        correct = jax.vmap(self.goal.is_correct, (None, 0, None))(self.values, answers, self.errors)
        regret = jax.vmap(self.goal.simple_regret, (None, 0))(self.values, answers)
        intact = self.blank.intact & sound.all()
        return _Answers((answers, correct, regret), last["pulls"], intact, jnp.array(True))


class _Explorer(NamedTuple):
    rule: SamplingRule
    blank_answer: Array

    def running_fit(self, state: State) -> None:
        return None

    def assess(self, state: State, key: Array) -> tuple[Array, Array]:
        """The answer, and whether it can be trusted."""
        answer, sound = jnp.asarray(self.rule.recommendation(state, key)), True
        if "recommendation" in overridden(self.rule):
            if answer.shape != self.blank_answer.shape:
                raise ValueError(
                    f"{self.rule.name}.recommendation must give an answer of shape "
                    f"{self.blank_answer.shape}, got shape {answer.shape}"
                )
            answer, sound = state.accepted(answer)
        return answer.astype(self.blank_answer.dtype), sound & ~jnp.isnan(state.totals).any()


def budget_task(
    algorithm: Algorithm,
    bandit: BaseBandit,
    goal: Goal,
    budget: int,
    times: Numeric,
    batch: int = 1,
) -> Task:
    require_goal(goal)
    times = checked_times(budget, times, "budget")
    task = Task.of_length(_AnswerRecorder, algorithm, bandit, goal, times, batch)
    problem, stretches = task.bandit.problem, len(task.phase_ends) - 1 + len(times)
    by_sums = task.can_draw_sums and not holds_users_code(task)
    if by_sums and times[-1] >= _PULLS_FOR_A_SUM * problem.num_arms * stretches:
        return task.replace(recorder=_PhaseRecorder)
    return task


@widening
def explore(
    key: Array,
    algorithm: Algorithm,
    bandit: BaseBandit,
    goal: Goal,
    *,
    budget: int,
    runs: int = 1,
    times: Numeric = None,
    batch: int = 1,
    first_run: Numeric = 0,
    tile_width: int | None = None,
) -> Exploration:
    """Simulates runs of `budget` pulls, and keeps the answer that each would give at a few times.

    Args:
        algorithm: Any sampling rule that needs no δ.
        budget: The pulls in each run, whatever they cost.
        times: Increasing numbers of pulls at which to keep the answer; the budget is added if it
            is missing. None gives up to 100 log-spaced ones.
        batch: The rule sees rewards only after each so many pulls, and at the budget.
        key, bandit, goal, runs, first_run, tile_width: As in `identify`.

    Example:
        found = jb.explore(key, jb.SuccessiveRejects(), bandit, jb.Best(), budget=60, runs=1000)
        1 - found.correct[:, -1].mean(), found.simple_regret[:, -1].mean()
    """
    task = budget_task(algorithm, bandit, goal, budget, times, batch)
    wanted, valid = RunRange.checked(key, task, runs, first_run, tile_width)
    task = refusing_derivatives(task.replace(valid=task.valid & valid), "explore")
    found = in_pieces(explorations, task, wanted, "times")
    if not is_traced(found):
        require_intact(not np.isnan(np.asarray(found.simple_regret)[..., -1]).any(), task.rule.name)
    return found


@simulation
def explorations(task: Task, batch: RunRange) -> Exploration:
    """`explore` on checked arguments."""
    (answer, correct, regret), pulls, intact, _ = batch.simulate(task)
    answer = answer_unless_invalid(jnp.expand_dims(intact, range(intact.ndim, answer.ndim)), answer)
    intact = intact[..., None]
    return Exploration(
        task.times, answer, correct & intact, jnp.where(intact, regret, jnp.nan), pulls
    )

"""One block of one run, and what the engine needs to know in order to play it.

Step t of run r takes its random bits from the counter (r, t) under the instance's key, so they do
not depend on the lane, the tile width or the block length.
"""

import itertools
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxbandits.numerics import random
from jaxbandits.numerics.tracing.ownership import holds_users_code
from jaxbandits.numerics.tracing.platforms import on_cpu
from jaxbandits.numerics.tracing.pytrees import Numeric
from jaxbandits.rules.state import State

# Runs start on block boundaries, so work that a rule does every 32 pulls falls due in all lanes
# at once, and is skipped at every other step.
BLOCK_LENGTH = 32
# Four copies of a larger step take a GPU's compiler minutes.
_MOST_UNROLLED = 32


class Player(Protocol):
    """What the engine plays: a sampling rule, and what to note before each of its pulls."""

    @property
    def rule(self) -> Any: ...

    def running_fit(self, state: State) -> Any: ...

    def assess(self, state: State, key: Array) -> Any: ...


class Block(NamedTuple):
    """Consecutive steps of one run. Each leaf has the steps on its first axis."""

    times: Array  # the pulls made before the step
    assessments: Any  # what the player noted before the pull
    arms: Array
    keys: random.Words  # those given to `select`
    noise: Any  # `reward_from` turns it into the reward

    @property
    def length(self) -> int:
        return len(self.times)

    def pulls_before(self, end: Array, num_arms: int) -> tuple[Array, Array]:
        """The pulls of each arm up to the time `end`, and whether all those arms exist."""
        counted = self.times < end
        arms = jnp.where(counted, self.arms, -1)
        hits = arms[:, None] == jnp.arange(num_arms, dtype=jnp.int32)[None, :]
        known = ~counted | ((arms >= 0) & (arms < num_arms))
        return hits.sum(0, dtype=jnp.int32), known.all()


class Recorder(Protocol):
    """Keeps what is wanted from one run, in a record of fixed size. Its arrays are per instance."""

    def start(self) -> Any: ...

    def observe(self, record: Any, block: Block) -> Any: ...

    def finished(self, record: Any) -> Array: ...


class RunSetup(NamedTuple):
    """All that the runs on one instance start from."""

    key: random.Words
    law: Any  # a family, or what stands in for one
    means: Array
    player: Player
    state: State
    recorder: Recorder
    looks: Array | None = None  # the times whose assessments the recorder reads, if not all
    leap: Any = None  # in place of a block of steps: (setup, number, state) to a state and a record


def reward_from(law: Any, means: Array, arm: Array, noise: Any) -> Array:
    """The one step that sees the true parameter."""
    return law.of_arm(arm).reward(means[arm], noise)


def pull(
    law: Any, means: Array, state: State, arm: Array, noise: Any
) -> tuple[State, Array, Array]:
    """The state, the arm that answers or −1 if none is left, and all that the pull shows."""
    if state.draws is None:
        return state, arm, reward_from(law, means, arm, noise)
    return law.read(state, arm, noise)


def _step(instance: RunSetup, state: State, key: Array, noise: Any) -> tuple[State, Any]:
    rule = instance.player.rule
    assessment = instance.player.assess(state, key)
    arm, chosen = rule.select(state, key)
    if jnp.shape(arm) != () or not jnp.issubdtype(jnp.result_type(arm), jnp.integer):
        raise ValueError(f"{rule.name}.select must return one whole number as the arm")
    arm = jnp.asarray(arm, jnp.int32)
    drawn, answering, observed = pull(instance.law, instance.means, chosen, arm, noise)
    after = rule.advance(drawn, answering, observed)
    if answering is not arm:
        arm = jnp.where(answering < 0, arm, answering)
    if assessment is not None and holds_users_code(rule):
        arm = jnp.where(keeps_the_facts(state, chosen), arm, -1)
    return after, (assessment, arm)


def keeps_the_facts(before: State, after: State) -> Any:
    """Whether `select` changed only the memory. Evidence from edited counts would prove nothing."""
    old, new = (jax.tree.leaves(state.replace(memory=None)) for state in (before, after))
    same = [jnp.array_equal(a, b) for a, b in zip(old, new, strict=False) if a is not b]
    return jnp.array(same, bool).all()


def traced_step(instance: RunSetup) -> Any:
    """One step of a run, as a way to trace all the code that takes part in it."""
    words, noise = _draws(instance, jnp.uint32(0), instance.state.time)
    return instance.state, _step(instance, instance.state, random.as_key(words), noise)


def reward_words(instance: RunSetup, number: Array, times: Array) -> random.Words:
    first, second = instance.key
    return random.threefry((first[0], second[0]), number, times.astype(jnp.uint32))


def step_keys(instance: RunSetup, number: Array, times: Array) -> random.Words:
    """Keys need only differ, as those of `jax.random.key(seed)` do, so they cost no random bits."""
    first, second = instance.key
    return jnp.broadcast_to(first[1] + number, times.shape), second[1] + times.astype(jnp.uint32)


def _draws(instance: RunSetup, number: Array, times: Array) -> tuple[random.Words, Any]:
    """The rule's keys and the noise of the rewards, at some times of one run."""
    noise = instance.law.noise(reward_words(instance, number, times), instance.means.dtype)
    return step_keys(instance, number, times), noise


def changing_leaves(instance: RunSetup) -> list[bool]:
    """Which leaves of the state a step changes. The others need no copy in each lane."""

    def step(state: State, instance: RunSetup) -> State:
        # The engine keeps the time itself.
        return traced_step(instance._replace(state=state))[1][0].replace(time=state.time)

    program, after = jax.make_jaxpr(step, return_shape=True)(instance.state, instance)
    if len({jax.tree.structure(after), jax.tree.structure(instance.state)}) > 1:
        raise ValueError(f"{instance.player.rule.name} must keep the structure of its state")
    pairs = zip(program.jaxpr.invars, program.jaxpr.outvars, strict=False)
    return [before is not after for before, after in pairs]


def play_block(
    instance: RunSetup, number: Array, time: Array, moving: list[Array], changing: list[bool]
) -> tuple[list[Array], Any]:
    """The block of run `number` from `time`. `moving` holds the `changing` leaves of its state."""
    leaves, structure = jax.tree.flatten(instance.state)

    def assemble(moving: list[Array]) -> State:
        source = iter(moving)
        pairs = zip(leaves, changing, strict=True)
        return jax.tree.unflatten(
            structure, [next(source) if changes else leaf for leaf, changes in pairs]
        )

    if instance.leap is not None:
        state, block = instance.leap(instance, number, assemble(moving).replace(time=time))
        return list(itertools.compress(jax.tree.leaves(state), changing)), block

    def step(carry: tuple[list[Array], Any], draws: Any) -> tuple[Any, Any]:
        (moving, running), (now, words, noise) = carry, draws
        state = assemble(moving).replace(time=now, running=running)
        state, noted = _step(instance, state, random.as_key(words), noise)
        pairs = zip(jax.tree.leaves(state.replace(running=None)), changing, strict=True)
        return ([leaf for leaf, changes in pairs if changes], state.running), noted

    times = time + jnp.arange(BLOCK_LENGTH, dtype=jnp.int32)
    draws = _draws(instance, number, times)
    if instance.looks is not None and on_cpu():
        moving, noted = _between_looks(step, (moving, None), (times, *draws), instance.looks)
        return moving, Block(times, noted[0], noted[1], *draws)
    # On a GPU, steps in turn write to each other's buffers, which spares copying the state.
    unroll = 1 if on_cpu() or instance.state.problem.step_size > _MOST_UNROLLED else 4
    # Each block starts from the counts, so the rounding of rank-one updates cannot build up.
    start = moving, instance.player.running_fit(assemble(moving))
    (moving, _), (assessments, arms) = lax.scan(step, start, (times, *draws), unroll=unroll)
    return moving, Block(times, assessments, arms, *draws)


def _between_looks(step: Any, start: Numeric, draws: Any, looks: Array) -> tuple[list[Array], Any]:
    """A scan of `step` whose assessments are made only at `looks`, outside the loop of pulls.

    A branch at each step would make XLA copy the state, and loops of any length make a GPU wait.
    """

    def at(index: Array) -> Any:
        return jax.tree.map(lambda x: lax.dynamic_index_in_dim(x, index, keepdims=False), draws)

    def put(index: Array, rows: Numeric, row: Any) -> Any:
        return jax.tree.map(lambda x, y: lax.dynamic_update_index_in_dim(x, y, index, 0), rows, row)

    def one_step(index: Array, carry: Any) -> Any:
        after, (_, arm) = step(carry[0], at(index))
        return after, put(index, carry[1], arm)

    def stretch(carry: Any) -> Any:
        first, state, (assessments, arms) = carry
        assessments = put(first, assessments, step(state, at(first))[1][0])
        last = jnp.where(places > first, places, BLOCK_LENGTH).min(initial=BLOCK_LENGTH)
        state, arms = lax.fori_loop(first, last, one_step, (state, arms))
        return last, state, (assessments, arms)

    places, zero = looks - draws[0][0], jnp.int32(0)
    forms = jax.eval_shape(step, start, at(zero))[1]
    blank = jax.tree.map(lambda x: jnp.zeros((BLOCK_LENGTH, *x.shape), x.dtype), forms)
    _, state, noted = lax.while_loop(lambda x: x[0] < BLOCK_LENGTH, stretch, (zero, start, blank))
    return state[0], noted

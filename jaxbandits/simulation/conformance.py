"""Checks that a user's rule or goal keeps the promises on which the package relies."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandits.allocation.precision import widening
from jaxbandits.goals import Goal
from jaxbandits.models.bandit import BaseBandit
from jaxbandits.models.checks import checked_bandit, checked_with_goal
from jaxbandits.numerics.tracing.checks import whole_number
from jaxbandits.numerics.tracing.fingerprints import fingerprint
from jaxbandits.numerics.tracing.ownership import overridden
from jaxbandits.numerics.tracing.pytrees import cast_numbers, float_dtype
from jaxbandits.rules.rule import SamplingRule, as_rule
from jaxbandits.rules.state import State
from jaxbandits.simulation.play import keeps_the_facts, pull
from jaxbandits.stopping.own import OwnStopping

_DELTA = 0.05


@widening
def check_rule(
    rule: SamplingRule, bandit: BaseBandit, goal: Goal | None = None, *, pulls: int = 100
) -> None:
    """Plays a sampling rule on one instance, and raises AssertionError at a broken promise.

    The promises: the rule compiles with its numbers traced; it is pure, so the same state and key
    always give the same arm; it returns an arm that exists; its state keeps its structure, shapes
    and types, and holds no NaN. With a goal, `select` changes only the memory, and the rule's own
    answers exist. Leave `goal` out for a regret policy.

    Example:
        jb.check_rule(MyRule(), jb.instances.hard(), jb.Best(0.05))
    """
    import chex  # it takes a while to load, and nothing else here needs it

    bandit, _ = checked_bandit(bandit)
    dtype, pulls = float_dtype(bandit), whole_number("pulls", pulls)
    rule = cast_numbers(as_rule(rule), dtype)
    state = rule.init(
        bandit.problem, goal, delta=_DELTA, budget=pulls if rule.needs_budget else None
    )
    law, means = jax.tree.map(jnp.asarray, (bandit.law, bandit.means))

    def step(rule: SamplingRule, state: State, key: Array) -> tuple[Any, Array, dict[str, Any]]:
        rule_key, reward_key = jax.random.split(key)
        before, (arm, state) = state, rule.select(state, rule_key)
        kept = {} if goal is None else _promises_to_a_goal(rule, before, state, rule_key)
        whole = jnp.shape(arm) == () and jnp.issubdtype(jnp.result_type(arm), jnp.integer)
        _expect(whole, rule, "select must return one whole number as the arm")
        first, second = jax.random.bits(reward_key, (2,), jnp.uint32)
        noise = bandit.law.noise((first, second), dtype)
        return rule.update(*pull(law, means, state, arm, noise)), arm, kept

    keys = jax.random.split(jax.random.key(0), min(pulls, bandit.problem.most_pulls or pulls))
    try:
        program = jax.jit(step).trace(rule, state, keys[0])
    except jax.errors.JAXTypeError as error:
        raise AssertionError(
            f"{rule.name} uses a traced value as a Python one. Use jnp.where or jax.lax.cond in "
            "place of `if`, and mark choices of structure with jb.static"
        ) from error
    try:
        chex.assert_trees_all_equal_structs(state, program.out_info[0])
        chex.assert_trees_all_equal_shapes_and_dtypes(
            state, jax.tree.map(_blank, program.out_info[0])
        )
    except AssertionError as error:
        raise AssertionError(f"{rule.name} must keep the form of its state: {error}") from None

    # Anything drawn or counted outside the state shows up as a difference between two tracings.
    pure = len({fingerprint(step, rule, state, keys[0]) for _ in range(2)}) == 1
    _expect(pure, rule, "must be pure: take randomness from the key, and keep memory in the state")

    compiled = jax.jit(step)
    for time, key in enumerate(keys, 1):
        state, arm, kept = compiled(rule, state, key)
        for promise, holds in kept.items():
            _expect(holds, rule, f"{promise}, and did not at pull {time}")
        _expect(
            0 <= arm < len(means), rule, f"chose arm {arm} at pull {time}; -1 means a NaN score"
        )
        for path, leaf in jax.tree.leaves_with_path(state):
            clean = not np.isnan(_data(leaf)).any()
            _expect(clean, rule, f"has NaN in state{jax.tree_util.keystr(path)} after pull {time}")


@widening
def check_goal(goal: Goal, bandit: BaseBandit) -> None:
    """Tests a goal on an instance or a stack, and raises AssertionError at a broken promise.

    The promises: it compiles with its numbers traced; its answers are integers or booleans; its
    margins are affine in the values; and its answer is not wrong for the values that gave it, at
    the bandit's and at some around them. Every entry point tests all but the last.

    Example:
        jb.check_goal(jb.Best(0.05), jb.instances.hard())
    """
    checked_bandit(bandit)
    try:
        bandit, goal, _ = checked_with_goal(bandit, goal)
    except ValueError as error:
        raise AssertionError(str(error)) from None
    values = np.reshape(bandit.values, (-1, 1, *(shape := bandit.problem.value_shape)))
    factors = np.random.default_rng(0).lognormal(0, 0.3, (16, *shape))
    probes = np.concatenate([values, values * factors], 1).astype(values.dtype)
    probes = probes.reshape(-1, *shape)
    correct = jax.vmap(lambda x: goal.is_correct(x, jnp.asarray(goal.answer(x))))(probes)
    if not correct.all():
        raise AssertionError(
            f"{type(goal).__name__}.answer is wrong by its own margins at the values "
            f"{probes[np.argmin(correct)]}; a margin is positive while the answer is right"
        )


def _promises_to_a_goal(
    rule: SamplingRule, state: State, chosen: Any, key: Array
) -> dict[str, Any]:
    kept = {"must change only the memory in select": keeps_the_facts(state, chosen)}
    if "recommendation" in overridden(rule):
        try:
            _, exists = state.accepted(rule.recommendation(state, key))
        except ValueError as error:
            raise AssertionError(f"{rule.name}.recommendation: {error}") from None
        kept["must give an answer that exists in recommendation"] = exists
    if set(rule.stopping_rules) != {"glr"}:
        try:
            (_, evidence), exists = OwnStopping(rule).checked_assessment(state, key)
        except ValueError as error:
            raise AssertionError(f"{rule.name}: {error}") from None
        kept["must give an answer that exists in assess"] = exists
        kept["must give evidence that is not NaN"] = ~jnp.isnan(evidence)
    return kept


def _blank(form: Any) -> Array:
    return jnp.zeros(form.shape, form.dtype)


def _data(leaf: Any) -> Any:
    is_key = hasattr(leaf, "dtype") and jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)
    return jax.random.key_data(leaf) if is_key else leaf


def _expect(holds: Any, rule: SamplingRule, promise: str) -> None:
    if not holds:
        raise AssertionError(f"{rule.name} {promise}")

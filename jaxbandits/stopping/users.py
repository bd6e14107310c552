"""A user's stopping rule, held to its protocol."""

from typing import TYPE_CHECKING, Any, Self

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandits.goals import Goal
from jaxbandits.models.problem import BaseProblem
from jaxbandits.numerics.tracing.pytrees import Numeric, cast_numbers, pytree
from jaxbandits.stopping.rule import StoppingRule
from jaxbandits.stopping.thresholds import AnyThreshold, Threshold

if TYPE_CHECKING:
    from jaxbandits.rules.state import State


@pytree
class UsersRule(Threshold, StoppingRule):
    """Called as a threshold, it gives its level: to a sampler that reads one, or to a fit."""

    rule: StoppingRule
    threshold: AnyThreshold | None = None

    test_name = ""  # the rule's own name says it all
    lowest_level = -jnp.inf  # its evidence may have any scale

    def __call__(
        self, pulls: Array, log_inverse_delta: Numeric, problem: BaseProblem, goal: Goal
    ) -> Array:
        own = self.rule.level if self.threshold is None else self.threshold
        return own(pulls, log_inverse_delta, problem, goal)

    level = __call__

    @property
    def stopping_rule(self) -> Self:
        return self

    @property
    def behind_evidence(self) -> StoppingRule:
        return self.rule

    def evidence(self, state: "State", answer: Array) -> Array:
        evidence = jnp.asarray(self.rule.evidence(_shown(state), answer))
        if not evidence.size or evidence.dtype == bool:
            raise ValueError(f"{self._name}.evidence must give numbers, got {jax.typeof(evidence)}")
        return jnp.where(jnp.isnan(state.totals).any(), jnp.nan, evidence.astype(state.dtype))

    def start(self, state: "State") -> tuple[Any]:
        memory = self.rule.start(_shown(state.replace(memory=(None,))))
        # In a tuple, so that the run calls `observe` even on a memory of None.
        return (jax.tree.map(jnp.asarray, cast_numbers(memory, state.dtype)),)

    def observe(self, state: "State", arm: Array, reward: Array) -> tuple[Any]:
        memory = cast_numbers(self.rule.observe(_shown(state), arm, reward), state.dtype)
        memory = (jax.tree.map(jnp.asarray, memory),)
        before, after = (_form(x) for x in (state.memory, memory))
        if before != after:
            raise ValueError(
                f"{self._name}.observe must keep the form of the memory that start gives: "
                f"{before[0]} became {after[0]}"
            )
        return memory

    @property
    def _name(self) -> str:
        return type(self.rule).__name__


def _shown(state: "State") -> "State":
    return state.replace(memory=state.memory[0], confidence=None)


def _form(memory: object) -> Any:
    return jax.tree.map(lambda x: f"{x.dtype}{list(x.shape)}", memory)


def require_stopping_rule(rule: object) -> None:
    if isinstance(rule, type):
        raise TypeError(f"stopping is a class; write {rule.__name__}() with the parentheses")
    if callable(rule) or not isinstance(rule, StoppingRule):
        hint = "; a threshold goes to threshold=" if callable(rule) else ""
        raise TypeError(f"stopping must be a name or a jb.StoppingRule, got {rule!r:.60}{hint}")
    if jax.tree_util.all_leaves([rule]):
        raise TypeError(f"{type(rule).__name__} must be a pytree; decorate it with @jb.pytree")

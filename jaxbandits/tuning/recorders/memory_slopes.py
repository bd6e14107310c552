"""How the memory of a user's stopping rule moves with its numbers, which snapshots alone miss."""

from collections.abc import Callable
from typing import Any

import jax
from jax import Array
from jax.flatten_util import ravel_pytree

from jaxbandits.numerics.tracing.pytrees import cast_numbers, floats_of, pytree, with_floats
from jaxbandits.rules.state import State
from jaxbandits.stopping.rule import StoppingRule


@pytree
class WithSlopes(StoppingRule):
    """Keeps, beside a rule's memory, the slopes of that memory in the rule's numbers."""

    rule: StoppingRule

    def _carried(self, function: Callable[..., Any], memory: Any, slopes: Any) -> Any:
        point, unravel = ravel_pytree(floats_of(self.rule))

        def moved(move: Array) -> Any:
            rule = with_floats(self.rule, unravel(point + move))
            found = cast_numbers(function(rule, _moved(memory, slopes, move)), point.dtype)
            return floats_of(found), found

        return jax.jacfwd(moved, has_aux=True)(0 * point)[::-1]

    def start(self, state: State) -> Any:
        return self._carried(lambda rule, _: rule.start(state), None, None)

    def observe(self, state: State, arm: Array, reward: Array) -> Any:
        return self._carried(
            lambda rule, x: rule.observe(state.replace(memory=x), arm, reward), *state.memory
        )

    def evidence(self, state: State, answer: Array) -> Array:
        return self.rule.evidence(state.replace(memory=state.memory[0]), answer)

    def as_if(self, other: StoppingRule, state: State) -> State:
        """To first order, the state that `other` would have had."""
        new, old = (ravel_pytree(floats_of(x))[0] for x in (other, self.rule))
        memory, slopes = state.memory[0]
        return state.replace(memory=(_moved(memory, slopes, new - old),))


def _moved(memory: Any, slopes: Any, move: Array) -> Any:
    return jax.tree.map(lambda x, slope: x if slope is None else x + slope @ move, memory, slopes)

"""The best arm among those that meet a constraint."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandits.goals.objectives import OfVectors
from jaxbandits.numerics.tracing.checks import Valid, require
from jaxbandits.numerics.tracing.pytrees import Numeric, pytree


@pytree
class BestFeasible(OfVectors):
    """Find the arm of highest reward among those whose load is at most a level, or −1 for none.

    It is for a `VectorBandit` whose means are pairs (reward, load).

    Attributes:
        level: The most load that is feasible.
        epsilon: One slack, or one for the reward and one for the load. The answer's load may be ε
            over the level, and its reward ε under that of any arm whose load is ε under the level.

    Example:
        doses = jb.VectorBandit([[0.6, 0.3], [0.9, 0.7], [0.4, 0.2]], [[0.1, 0.05], [0.05, 0.09]])
        assert jb.optimal_allocation(doses, jb.BestFeasible(0.5)).answer == 0
    """

    level: Numeric
    epsilon: Numeric = 0.0

    _signed = ("level",)

    def answer(self, values: Array) -> Array:
        feasible = values[:, 1] <= self.level
        best = jnp.where(feasible, values[:, 0], -jnp.inf).argmax()
        return jnp.where(feasible.any(), best, -1).astype(jnp.int32)

    def margins(self, values: Array, answer: Array) -> Array:
        """The answer's own piece is that it is infeasible. A rival's, that it is so and better."""
        rewards, loads = values.T
        slack, own = jnp.broadcast_to(self.epsilon, 2), jnp.arange(len(values)) == answer
        leads = jnp.where(own, rewards, 0).sum() - rewards + slack[0]
        room = jnp.where(own, self.level - loads, loads - self.level) + slack[1]
        return jnp.stack([jnp.where(own | (answer < 0), -jnp.inf, leads), room], 1)

    def candidates(self, values: Array) -> Array:
        return jnp.arange(-1, len(values), dtype=jnp.int32)

    def guess(self, values: Array, measured: Valid, seed: Array) -> Array:
        return self.answer(jnp.where(jnp.reshape(measured, (-1, 1)), values, jnp.inf))

    def simple_regret(self, values: Array, answer: Array) -> Array:
        return OfVectors.simple_regret(BestFeasible(self.level), values, answer)

    def answer_price(self, answer: Array) -> float:
        return 0.0

    def outlines(self, values: Any, shown: tuple[int, int], box: np.ndarray) -> dict[str, Any]:
        return {"most load": np.where(np.equal(shown, 1), self.level, box)}

    def check_answer(self, answer: Array, count: int, batch_ndim: int) -> Valid:
        known = (answer >= -1) & (answer < count)
        message = f"answer must be between 0 and {count - 1}, or -1 for none"
        return require(known, message, got=answer, batch_ndim=batch_ndim)

    def require_shape(self, shape: tuple[int, ...]) -> None:
        super().require_shape(shape)
        if shape[1] != 2:
            raise ValueError(f"BestFeasible needs means of (reward, load); got {shape[1]} numbers")

"""Dropping the answers that others beat with confidence, as XY-Adaptive and RAGE do."""

from typing import NamedTuple, Self

import jax.numpy as jnp
from jax import Array

from jaxbandits.models.linear.fit import Fit, confidence_widths
from jaxbandits.rules.rule import Assessment
from jaxbandits.rules.state import State


def differences(state: State) -> Array:
    """z − x for every pair of answers, (Z, Z, d)."""
    return state.frame.answers[:, None] - state.frame.answers[None, :]


def pair_norms(fit: Fit, directions: Array) -> Array:
    return fit.squared_norms(directions.reshape(-1, directions.shape[-1])).reshape(
        directions.shape[:2]
    )


class Survivors(NamedTuple):
    """The answers still active. While the confidence bounds hold, the best is always among them."""

    active: Array  # (Z,)
    verdict: Assessment  # as of the last sifting; the evidence is positive if it settled the goal

    @classmethod
    def start(cls, state: State) -> Self:
        undecided = Assessment(jnp.int32(0), jnp.asarray(-jnp.inf, state.dtype))
        return cls(jnp.ones(len(state.frame.answers), bool), undecided)

    def pairs(self, state: State) -> Array:
        """Which pairs of answers are active and differ, (Z, Z)."""
        return self.active[:, None] & self.active[None, :] & state.frame.rivals

    def sifted(self, state: State, fit: Fit, level: Array) -> Self:
        """Drops the beaten answers. If that settles the goal, all come back for the GLR rule."""
        values, answers, goal = fit.values, state.frame.answers, state.goal
        widths = confidence_widths(pair_norms(fit, differences(state)), level)
        beaten = (self.pairs(state) & (values[None, :] - values[:, None] > widths)).any(1)
        active = self.active & ~beaten

        leader = jnp.where(active, values, -jnp.inf).argmax().astype(jnp.int32)
        rivals = active & state.frame.rivals_of(leader)
        norms = fit.squared_norms(answers[leader][None] - goal.discount(answers))
        slack = goal.margin(values[leader], values) - confidence_widths(norms, level)
        verdict = Assessment(leader, jnp.where(rivals, slack, jnp.inf).min())
        return type(self)(active | (verdict.evidence > 0), verdict)

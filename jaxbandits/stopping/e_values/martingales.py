"""What `EValue` asks of a model.

A summary is all that it needs from a run, for each piece of an answer. That does not depend on the
rule's parameters, so a fit makes it once. Its arrays have the arms or dimensions first, then the
pieces, then any axes of a batch. Components go before them all.
"""

import dataclasses
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandits.goals import Goal

if TYPE_CHECKING:
    from jaxbandits.rules.state import State
    from jaxbandits.stopping.e_values.e_value import EValue


# On 0/1 rewards, the weight of the Krichevsky-Trofimov term, which saves runs with huge gaps.
JEFFREYS = 0.15


class EvidenceSummary:
    def log_e(self, rule: "EValue") -> Array:
        raise NotImplementedError

    def leader_share(self) -> Array | None:
        """The default of the rule's `share`, if that has any effect."""
        return None


@dataclasses.dataclass(frozen=True)
class Martingales:
    problem: Any

    def refusal(self, goal: Goal) -> str | None:
        """What keeps `EValue` from this goal, if anything."""
        return None

    def count(self, goal: Goal) -> int:
        """How many share δ."""
        return 1

    def summary(self, state: "State", answer: Array) -> EvidenceSummary:
        raise NotImplementedError

    @property
    def dimension(self) -> int | None:
        """That of the `metric`. Only a model that has one has a `level`."""
        return None

    def level(self, rule: "EValue", counts: Array, log_inverse_delta: Array) -> Array:
        raise NotImplementedError


class NoMartingales(Martingales):
    def refusal(self, goal: Goal) -> str:
        return "EValue has no closed form for a Model of your own"


def ahead(values: Array, like: Array) -> Array:
    """One value a component, shaped to go before the axes of `like`."""
    return values.reshape(-1, *[1] * like.ndim)


def log_sum(logs: Array, factors: Any) -> Array:
    """ln Σ factors · exp(logs) over the first axis."""
    top = jax.lax.stop_gradient(jnp.maximum(logs.max(0), -1e30))
    return top + jnp.log((factors * jnp.exp(logs - top)).sum(0) + jnp.finfo(top.dtype).tiny)

"""Joining bandits into a stack."""

from collections.abc import Iterable

import jax
import jax.numpy as jnp
import numpy as np

from jaxbandits.allocation.precision import USUAL_PULLS, needs_float64
from jaxbandits.models.bandit import BaseBandit
from jaxbandits.models.checks import B, checked_bandit
from jaxbandits.numerics.tracing.labels import Labels
from jaxbandits.numerics.tracing.pytrees import float_dtype, is_traced, namespace


def stack(bandits: Iterable[B]) -> B:
    """Joins bandits of one kind and size along a new leading axis of instances."""
    given = list(bandits)
    if not given:
        raise ValueError("bandits is empty: there is nothing to stack")
    # Rounding would change some instances. They stay in float64, which only NumPy can always hold.
    wide = not is_traced(given) and any(
        needs_float64(x, getattr(x, "usual_goal", None), USUAL_PULLS) for x in given
    )
    dtype = np.float64 if wide else float_dtype(given)
    members, known = [], Labels()
    for index, bandit in enumerate(given):
        try:
            member, _ = checked_bandit(bandit, dtype)
            known.require_agreement(bandit)
        except ValueError as error:
            raise ValueError(f"bandits[{index}]: {error}") from None
        if member.batch_shape:
            raise ValueError(f"bandits[{index}] is already a stack")
        members.append(member)
        if _layout(member) != _layout(members[0]):
            raise ValueError(
                f"bandits must be of one kind and size, but bandits[0] is {_layout(members[0])} "
                f"and bandits[{index}] is {_layout(member)}"
            )
    stacked = jax.tree.map(lambda *leaves: namespace(leaves).stack(leaves), *members)
    return stacked if wide else jax.tree.map(jnp.asarray, stacked)


def _layout(bandit: BaseBandit) -> str:
    return repr(jax.tree.map(lambda leaf: str(np.shape(leaf)), bandit)).replace("'", "")

"""Rewards from a user's function, while the rule assumes the model."""

import dataclasses
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from jaxbandits.families import Family
from jaxbandits.numerics import random
from jaxbandits.numerics.tracing.pytrees import pytree


def checked_rewards(function: Any) -> Any:
    """As a pytree with no leaves, which every instance of a stack can share."""
    if function is not None and (not callable(function) or isinstance(function, type)):
        raise TypeError(f"rewards must be a function (key, arm, mean); got {function!r:.60}")
    return jax.tree_util.Partial(function) if jax.tree.leaves(function) else function


@pytree
class OwnRewards:
    """It stands in for a family where rewards are drawn."""

    function: Any
    assumed: Family
    arm: Array | None = None

    def of_arm(self, arm: Array) -> Self:
        return dataclasses.replace(self, arm=arm)

    def noise(self, words: random.Words, dtype: DTypeLike) -> random.Words:
        return words

    def reward(self, mean: Array, noise: random.Words) -> Array:
        """NaN, which ends the run as invalid, for a reward that the model cannot count."""
        reward = jnp.asarray(self.function(random.as_key(noise), self.arm, mean), mean.dtype)
        if reward.shape != mean.shape:
            wanted = f"the shape {mean.shape} of a mean" if mean.shape else "one number"
            raise ValueError(f"rewards must return {wanted}, got shape {reward.shape}")
        return jnp.where(self.assumed.can_count(reward), reward, jnp.nan)

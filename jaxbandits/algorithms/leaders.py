"""The m arms with the highest scores, kept up to date in time linear in K."""

from typing import Any, NamedTuple, Self

import jax.numpy as jnp
from jax import Array

from jaxbandits.numerics import random
from jaxbandits.problems.goals import TopM, answer_size


class Leaders(NamedTuple):
    """A pull changes one score, so at most one leader has to make way."""

    inside: Array  # (K,) booleans
    seed: Array  # a hash of the arms pulled so far, which breaks ties where there is no key

    @classmethod
    def start(cls, num_arms: int, goal: Any) -> Self:
        return cls(jnp.arange(num_arms) < answer_size(goal), jnp.uint32(0))

    def after_pull(self, arm: Array, scores: Array) -> Self:
        moved = self._replace(seed=random.scramble(self.seed + arm.astype(jnp.uint32) + 1))
        weakest = moved.best(-scores, self.inside)
        strongest = moved.best(scores, ~self.inside)
        swaps = (scores[strongest] > scores[weakest]) & ~self.inside.all()
        arms = jnp.arange(len(scores), dtype=jnp.int32)
        return moved._replace(
            inside=self.inside ^ (swaps & ((arms == weakest) | (arms == strongest)))
        )

    def best(self, scores: Array, among: Array) -> Array:
        """The arm with the highest score among those marked, at random if several tie."""
        scores = jnp.where(among, jnp.maximum(scores, jnp.finfo(scores.dtype).min), -jnp.inf)
        return random.seeded_argmax(scores, self.seed)


def members(inside: Array, size: int) -> Array:
    """The indices (size,) of the true entries of `inside`, in increasing order."""
    ranks = jnp.cumsum(inside, dtype=jnp.int32)
    return (ranks[None, :] <= jnp.arange(size, dtype=jnp.int32)[:, None]).sum(1, dtype=jnp.int32)


def inner_answer(goal: Any, answer: Any, count: int) -> tuple[Array, Array]:
    """An answer of a user's rule in the form of a run, and whether it is one of `count` at all."""
    answer, size = jnp.asarray(answer), answer_size(goal)
    if not isinstance(goal, TopM):
        if answer.shape != ():
            raise ValueError(f"assess must give one index as the answer, got shape {answer.shape}")
        return answer.astype(jnp.int32), (answer >= 0) & (answer < count) & (answer % 1 == 0)
    if answer.shape not in ((count,), (size,)):
        raise ValueError(
            f"for TopM({size}), assess must give a mask of the {count} arms, or {size} indices; "
            f"got shape {answer.shape}"
        )
    if len(answer) == count:
        inside, plain = answer != 0, ((answer == 0) | (answer == 1)).all()
    else:
        inside, plain = (answer[:, None] == jnp.arange(count)[None, :]).any(0), True
    return inside, plain & (inside.sum() == size)


def public_answer(goal: Any, answer: Array) -> Array:
    """Inside a run a `TopM` answer is a mask over the arms. Users get its indices."""
    return members(answer, goal.m) if isinstance(goal, TopM) else answer

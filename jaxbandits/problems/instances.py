"""Any bandit, linear or not: checking it at an entry point, and stacking several."""

from collections.abc import Iterable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxbandits.numerics.checks import Valid
from jaxbandits.numerics.pytrees import float_dtype, is_traced, namespace
from jaxbandits.problems.goals import Best, Goal
from jaxbandits.problems.independent import Bandit, Problem
from jaxbandits.problems.linear import LinearBandit, LinearProblem
from jaxbandits.problems.precision import USUAL_PULLS, needs_float64

AnyBandit = Bandit | LinearBandit
AnyProblem = Problem | LinearProblem
B = TypeVar("B", bound=AnyBandit)
P = TypeVar("P", bound=AnyBandit | AnyProblem)


def checked_bandit(bandit: B, dtype: Any = None) -> tuple[B, Valid]:
    """The bandit as arrays of one floating type, every one of them with the instance axis."""
    if not isinstance(bandit, AnyBandit):
        hint = "; combine several with jb.stack" if isinstance(bandit, list | tuple) else ""
        raise TypeError(
            f"bandit must be a Bandit or a LinearBandit, got {type(bandit).__name__}{hint}"
        )
    checked: Any = bandit.checked(dtype or float_dtype(bandit))
    return checked


def checked_with_goal(subject: P, goal: Any) -> tuple[P, Any, Valid]:
    """A bandit or problem and its goal, checked alone and together. One flag an instance."""
    if not isinstance(goal, Goal):
        raise TypeError(f"goal must be jb.Best(...) or jb.TopM(...), got {goal!r}")
    dtype = float_dtype(subject)
    checked: Any
    checked, valid = (
        subject.checked(dtype) if isinstance(subject, AnyProblem) else checked_bandit(subject)
    )
    goal, goal_valid = goal.checked(dtype)
    valid = valid & goal_valid & checked.check_goal(goal)
    return checked, goal, namespace(valid).broadcast_to(valid, checked.batch_shape)


def stack(bandits: Iterable[B]) -> B:
    """Joins bandits of one kind and size along a new leading axis of instances."""
    given = list(bandits)
    if not given:
        raise ValueError("bandits is empty: there is nothing to stack")
    # Rounding would change some instances. They stay in float64, which only NumPy can always hold.
    wide = not is_traced(given) and any(needs_float64(x, Best(), USUAL_PULLS) for x in given)
    dtype = np.float64 if wide else float_dtype(given)
    members = []
    for index, bandit in enumerate(given):
        try:
            member, _ = checked_bandit(bandit, dtype)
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


def _layout(bandit: AnyBandit) -> str:
    return repr(jax.tree.map(lambda leaf: str(np.shape(leaf)), bandit)).replace("'", "")

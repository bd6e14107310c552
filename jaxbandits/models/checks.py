"""Any bandit, linear or not, checked at an entry point."""

from typing import Any, TypeVar

from jax.typing import DTypeLike

from jaxbandits.goals import Goal, require_goal
from jaxbandits.models.bandit import BaseBandit
from jaxbandits.models.problem import BaseProblem
from jaxbandits.numerics.tracing.checks import Valid
from jaxbandits.numerics.tracing.pytrees import float_dtype, namespace

B = TypeVar("B", bound=BaseBandit)
P = TypeVar("P", bound=BaseBandit | BaseProblem)


def checked_bandit(bandit: B, dtype: DTypeLike | None = None) -> tuple[B, Valid]:
    """The bandit as arrays of one floating type, every one of them with the instance axis."""
    if not isinstance(bandit, BaseBandit):
        hint = "; combine several with jb.stack" if isinstance(bandit, list | tuple) else ""
        raise TypeError(
            "bandit must be a Bandit or a LinearBandit, LogisticBandit, RatingsBandit, "
            f"VectorBandit, TableBandit or ModelBandit, got {type(bandit).__name__}{hint}"
        )
    checked: Any = bandit.checked(dtype or float_dtype(bandit))
    return checked


def checked_with_goal(subject: P, goal: Goal) -> tuple[P, Goal, Valid]:
    """A bandit or problem and its goal, checked alone and together. One flag an instance."""
    require_goal(goal)
    dtype = float_dtype(subject)
    checked: Any
    checked, valid = (
        subject.checked(dtype) if isinstance(subject, BaseProblem) else checked_bandit(subject)
    )
    goal, goal_valid = goal.checked(dtype)
    problem = checked.problem
    goal.require_shape(problem.value_shape)
    valid = valid & goal_valid & problem.check_goal(goal)
    valid &= goal.check_margins(
        problem.value_shape, dtype, None if checked is problem else checked.values
    )
    return checked, goal, namespace(valid).broadcast_to(valid, checked.batch_shape)

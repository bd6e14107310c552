"""Any bandit, linear or not, checked at an entry point."""

from typing import Any, TypeVar

from jaxbandits.goals import require_goal
from jaxbandits.goals.built_in import BuiltIn
from jaxbandits.goals.conformance import require_affine
from jaxbandits.models.general.bandit import ModelBandit, ModelProblem
from jaxbandits.models.independent.bandit import Bandit, Problem
from jaxbandits.models.independent.ratings import RatingsBandit
from jaxbandits.models.linear.bandit import LinearBandit, LinearProblem
from jaxbandits.models.logistic.bandit import LogisticBandit, LogisticProblem
from jaxbandits.numerics.tracing.checks import Valid
from jaxbandits.numerics.tracing.pytrees import float_dtype, namespace

AnyBandit = Bandit | LinearBandit | LogisticBandit | RatingsBandit | ModelBandit
AnyProblem = Problem | LinearProblem | LogisticProblem | ModelProblem
B = TypeVar("B", bound=AnyBandit)
P = TypeVar("P", bound=AnyBandit | AnyProblem)


def checked_bandit(bandit: B, dtype: Any = None) -> tuple[B, Valid]:
    """The bandit as arrays of one floating type, every one of them with the instance axis."""
    if not isinstance(bandit, AnyBandit):
        hint = "; combine several with jb.stack" if isinstance(bandit, list | tuple) else ""
        raise TypeError(
            "bandit must be a Bandit or a LinearBandit, LogisticBandit, RatingsBandit or "
            f"ModelBandit, got {type(bandit).__name__}{hint}"
        )
    checked: Any = bandit.checked(dtype or float_dtype(bandit))
    return checked


def checked_with_goal(subject: P, goal: Any) -> tuple[P, Any, Valid]:
    """A bandit or problem and its goal, checked alone and together. One flag an instance."""
    require_goal(goal)
    dtype = float_dtype(subject)
    checked: Any
    checked, valid = (
        subject.checked(dtype) if isinstance(subject, AnyProblem) else checked_bandit(subject)
    )
    goal, goal_valid = goal.checked(dtype)
    problem = getattr(checked, "problem", checked)
    goal.require_size(problem.num_values)
    valid = valid & goal_valid & problem.check_goal(goal)
    if not isinstance(goal, BuiltIn):
        valid &= require_affine(goal, problem.num_values, dtype, getattr(checked, "values", None))
    elif goal.multiplicative and checked is not problem:
        valid &= goal.check_values(checked.values)
    return checked, goal, namespace(valid).broadcast_to(valid, checked.batch_shape)

"""A test of a user's model."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandits.models.checks import checked_bandit
from jaxbandits.models.general.bandit import ModelBandit
from jaxbandits.models.general.model import Model, is_feasible
from jaxbandits.models.general.search import Objective, misfit
from jaxbandits.models.general.starts import starts_around
from jaxbandits.numerics.tracing.programs import Program
from jaxbandits.numerics.tracing.pytrees import Numeric, cast_numbers, float_dtype

_PROMISES = (
    "closest must give a θ that meets its rows",
    "closest must give the least cost, but a θ that meets its rows costs less",
)


def check_model(model: Model, theta: Numeric) -> None:
    """Tests a model at θ, or at each of a stack, and raises AssertionError at a broken promise.

    The promises: it compiles with its numbers traced; its means are in the family's range; its
    derivatives are finite; the arms measure θ; `estimate` recovers the means; and `closest` meets
    its rows, and is no costlier than another point that does. Entry points test the first four,
    and `identify` the fifth.

    Example:
        @jb.pytree
        class Decay(jb.Model):
            family = jb.Poisson()

            def means(self, theta):
                return jnp.exp(theta[0] - theta[1] * jnp.arange(4))

        jb.check_model(Decay(), [2.0, 0.5])
    """
    name = type(model).__name__
    try:
        bandit, _ = checked_bandit(given := ModelBandit(model, theta))
        bandit.check_for_runs()
        kept = _promises(cast_numbers(given, float_dtype(bandit)))
    except (ValueError, TypeError, IndexError) as error:
        cause = str(error).partition("\n")[0]
        raise AssertionError(cause if name in cause else f"{name} fails: {cause}") from error
    for holds, promise in zip(kept, _PROMISES, strict=True):
        if not np.all(holds):
            raise AssertionError(f"{name}.{promise}")


@functools.partial(Program, trace_users_code=ModelBandit.trace_model)
def _promises(bandit: ModelBandit) -> tuple[Array, ...]:
    def promises(model: Model, theta: Array) -> tuple[Array, ...]:
        means, values = model.means(theta), model.values(theta)
        weights = jnp.linspace(1, 2, len(means), dtype=theta.dtype)
        cost = functools.partial(misfit, model, means, weights)

        def kept_toward(other: Array) -> tuple[Array, Array]:
            """For a piece that holds `other`, and not θ."""
            there = model.values(other)
            row = jnp.sign(values - there) * (abs(values - there) == abs(values - there).max())
            bound = (row * (values + there)).sum() / 2
            objective = Objective(model, means, weights, row[None], bound[None])
            found, skipped = model.closest(*objective[1:], theta), ~(cost(other) < jnp.inf)
            least = cost(found) <= 1.001 * cost(other) + 1e-6
            return is_feasible(objective, theta, found) | skipped, least | skipped

        others = theta + (starts_around(model, theta, 8)[2:] - theta) / 4
        return jax.vmap(kept_toward)(others)

    return bandit._each(promises)

"""A check that a family's divergence and its draws describe one exponential family."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandits.families.family import Family, require_family
from jaxbandits.numerics.checks import Valid, require
from jaxbandits.numerics.ownership import holds_users_code
from jaxbandits.numerics.programs import Program
from jaxbandits.numerics.pytrees import Numeric, float_dtype, real_array
from jaxbandits.numerics.roots import slope_of

_BATCHES, _DRAWS = 1024, 32
_MOST_MEANS = 8


def check_family(family: Family, means: Numeric) -> None:
    """Tests a family at some means, (K,), and raises AssertionError at a broken promise.

    The promises: d(mean, mean) is 0; its slope in the second mean is (other − mean) over the
    variance there, as in every exponential family; and draws lie in the range, with the mean and
    the spread that the divergence implies. Simulations that could be proven test them too.

    Example:
        jb.check_family(jb.Poisson(), [0.5, 3.0])
    """
    require_family(family)
    means = np.ravel(real_array("means", means, float_dtype(family, means)))
    family, _ = family.checked(means.dtype, means.shape, 0)
    family.check_means("means", means)
    try:
        require_sound(family, means, always=True)
    except ValueError as error:
        raise AssertionError(str(error)) from None


def require_sound(family: Family, means: Any, *, always: bool = False) -> Valid:
    """For a checked family of a user's, at a few of the means."""
    if not (always or holds_users_code(family)):
        return True
    chosen = np.linspace(0, means.size - 1, min(means.size, _MOST_MEANS)).astype(int)
    family, means = jax.tree.map(lambda leaf: leaf.reshape(-1)[chosen], (family, means))
    kept, valid = _promises(family, means), True
    for promise, holds in zip(_PROMISES, kept, strict=True):
        valid &= require(
            holds, f"{type(family).__name__}: {promise}; it fails at one mean", got=means
        )
    return valid


_PROMISES = (
    "divergence(mean, mean) must be 0, and rise smoothly on either side",
    "divergence must be that of an exponential family indexed by its mean, from the first mean",
    "sample must give rewards between lowest and highest",
    "sample must give rewards with the mean asked for",
    "divergence must match the spread of what sample gives",
)


@functools.partial(Program, small=True)
@jax.vmap
def _promises(family: Family, mean: Array) -> tuple[Array, ...]:
    family, mean = jax.lax.stop_gradient((family, mean))
    inner = family.inside(mean)
    variance, room = (
        family.variance(inner),
        jnp.minimum(inner - family.lowest, family.highest - inner),
    )
    steps = jnp.minimum(jnp.sqrt(variance), room / 2) * jnp.array([-1, 1], mean.dtype)
    others = family.inside(inner + steps)
    slopes = slope_of(lambda q: family.divergence(inner, q))(others) * family.variance(others)
    # Next to an end of the range, a formula is mostly rounding.
    at_end = room < 1e3 * jnp.finfo(mean.dtype).eps * jnp.maximum(abs(mean), 1)

    keys = jax.random.split(jax.random.key(0), (_BATCHES, _DRAWS))
    draws = jax.vmap(jax.vmap(lambda key: family.sample(key, mean)))(keys).astype(mean.dtype)
    batches = mean + (draws - mean).mean(1)
    # N d(m, μ) passes x with chance 2 exp(−x) at most. Its mean is near 1/2, or less if events
    # are so rare that batches often have none.
    spread = (_DRAWS * family.kl(batches, mean)).mean()
    rare = ((batches <= family.lowest) | (batches >= family.highest)).mean() > 0.05
    return (
        at_end
        | (abs(family.divergence(inner, inner)) < 1e-4) & (variance > 0) & jnp.isfinite(variance),
        at_end | (abs(slopes / (others - inner) - 1) < 1e-2).all(),
        family.in_support(draws).all(),
        draws.size * family.kl(batches.mean(), mean) < 20,
        (spread < 0.75) & (rare | (spread > 0.33)),
    )

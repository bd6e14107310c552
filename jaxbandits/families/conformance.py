"""A check that a family's divergence and its draws describe one exponential family."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandits.families.family import Family, require_family
from jaxbandits.numerics.solvers.roots import slope_of
from jaxbandits.numerics.tracing.checks import Valid, require
from jaxbandits.numerics.tracing.ownership import holds_users_code
from jaxbandits.numerics.tracing.programs import Program
from jaxbandits.numerics.tracing.pytrees import Numeric, float_dtype, namespace, real_array

_BATCHES, _DRAWS = 1024, 32
_MOST_MEANS = 8
# Draws tell nothing of a spread unless about so many of them should leave an end of the range.
_LEAST_EVENTS = 30


def check_family(family: Family, means: Numeric) -> None:
    """Tests a family at some means, (K,), and raises AssertionError at a broken promise.

    The promises: d(mean, mean) is 0; its slope in the second mean is (other − mean) over the
    variance there, as in every exponential family; and draws lie in the range, with the mean and
    the spread that the divergence implies. Simulations that could be proven test them too.

    It takes 32,768 draws at each mean. Where under about 30 of them should leave an end of the
    range, it cannot test the spread, and no run is `proven`.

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


def require_sound(
    family: Family, means: Numeric, *, always: bool = False, draws: bool = True
) -> Valid:
    """For a user's checked family, at a few means from end to end. `draws` tests `sample` too."""
    if not (always or holds_users_code(family)):
        return True
    places = np.linspace(0, means.size - 1, min(means.size, _MOST_MEANS)).astype(int)
    xp = namespace(family, means)
    chosen = xp.argsort(xp.ravel(means))[places]
    family, means = jax.tree.map(lambda leaf: xp.ravel(leaf)[chosen], (family, means))
    kept, valid = _promises(family, means, draws=draws), True
    hint = " (or float32 is too coarse for it)" if means.dtype == np.float32 else ""
    for promise, holds in zip(_PROMISES, kept, strict=False):
        message = f"{type(family).__name__}: {promise}{hint}; it fails at one mean"
        valid &= require(holds | ~family.in_range(means), message, got=means)
    return valid


def can_vouch(family: Family, means: Numeric) -> Any:
    """Whether rewards at these means vary often enough for `require_sound` to test their spread."""
    return not holds_users_code(family) or _has_events(*family.cast(means)).all()


def _has_events(family: Family, mean: Array) -> Array:
    room = jnp.minimum(mean - family.lowest, family.highest - mean)
    return (room <= 0) | (_BATCHES * _DRAWS * room**2 >= _LEAST_EVENTS * family.variance(mean))


def _has_long_jumps(family: Family, draws: Array, mean: Array) -> Array:
    """Whether the draws that leave the nearer end go further than the divergence allows.

    Their mean distance, weighted by itself, is known well even if few leave.
    """
    is_low = mean - family.lowest <= family.highest - mean
    end = jnp.where(is_low, family.lowest, family.highest)
    distances, found = abs(draws - end), draws.mean()
    reach = (distances**2).sum() / distances.sum()
    error = jnp.sqrt(((distances * (distances - reach)) ** 2).sum()) / distances.sum()
    allowed = abs(found - end) + family.variance(found) / abs(found - end)
    return _has_events(family, mean) & (reach - 5 * error > 1.25 * allowed)


_PROMISES = (
    "divergence(mean, mean) must be 0, and rise smoothly on either side",
    "divergence must be that of an exponential family indexed by its mean, from the first mean",
    "sample must give rewards between lowest and highest",
    "sample must give rewards with the mean asked for",
    "divergence must match the spread of what sample gives",
)


def _trace_users_code(family: Family, means: Array) -> Any:
    first, mean = jax.tree.map(lambda leaf: leaf[0], (family, means))
    laws = family.divergence(means, means[::-1]), family.lowest, family.highest
    return laws, family.in_support(means), first.sample(jax.random.key(0), mean)


@functools.partial(Program, trace_users_code=_trace_users_code, small=True)
def _promises(family: Family, means: Array, *, draws: bool) -> tuple[Array, ...]:
    return jax.vmap(functools.partial(_at_one_mean, draws))(*jax.lax.stop_gradient((family, means)))


def _at_one_mean(sampled: bool, family: Family, mean: Array) -> tuple[Array, ...]:
    inner, eps = family.inside(mean), jnp.finfo(mean.dtype).eps
    variance = family.variance(inner)
    room = jnp.minimum(inner - family.lowest, family.highest - inner)
    steps = jnp.minimum(jnp.sqrt(variance), room / 2) * jnp.array([-1, 1], mean.dtype)
    others = family.inside(inner + steps)
    slopes = slope_of(lambda q: family.divergence(inner, q))(others) * family.variance(others)
    # Next to an end of the range, a formula is mostly rounding.
    at_end = room < 1e3 * eps * jnp.maximum(abs(mean), 1)
    zero = abs(family.divergence(inner, inner)) < 1e-4 + 100 * eps * inner / variance * inner
    formulas = (
        at_end | zero & (variance > 0) & jnp.isfinite(variance),
        at_end | (abs(slopes / (others - inner) - 1) < 1e-2).all(),
    )
    if not sampled:
        return formulas

    keys = jax.random.split(jax.random.key(0), (_BATCHES, _DRAWS))
    draws = jax.vmap(jax.vmap(lambda key: family.sample(key, mean)))(keys).astype(mean.dtype)
    batches = draws.min(1) + (draws - draws.min(1, keepdims=True)).mean(1)
    # N d(m, μ) averages 1/2, to a standard error of 0.022 here. It is up to 1 if m is skewed, and
    # less if events are so rare that batches often have none.
    spread = (_DRAWS * family.kl(batches, mean)).mean()
    skew = jnp.fmin(variance / room / room / (6 * _DRAWS), 0.6)
    rare = ((batches <= family.lowest) | (batches >= family.highest)).mean() > 0.05
    return (
        *formulas,
        family.in_support(draws).all(),
        draws.size * family.kl(mean + (batches - mean).mean(), mean) < 20,
        (spread < 0.62 + skew) & (rare | (spread > 0.38)) & ~_has_long_jumps(family, draws, mean),
    )

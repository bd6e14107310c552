"""Divergences, confidence bounds, and explicit bounds on regret and on the pulls needed.

Every function works under `jit`, `vmap` and `grad`. Those of a family broadcast their arguments,
and those of a `Bandit` take a stack too. Invalid input raises, or gives NaN if it is traced.

At an end of the range of means, such as a Bernoulli mean of 0, a slope can be infinite. The
derivative is then large but finite, so that it does not turn other derivatives into NaN.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandits.allocation import explicit
from jaxbandits.allocation.arguments import each_instance, unless_invalid
from jaxbandits.allocation.precision import require_precision, widening
from jaxbandits.families import Family, require_family
from jaxbandits.goals import TopM, log_inverse
from jaxbandits.models.checks import checked_bandit
from jaxbandits.models.independent.bandit import Bandit
from jaxbandits.numerics.tracing.checks import Valid, require, require_scalar, whole_number
from jaxbandits.numerics.tracing.programs import Program
from jaxbandits.numerics.tracing.pytrees import Numeric, float_dtype, namespace, real_array

__all__ = [
    "chernoff_information",
    "h_star",
    "kl_confidence_bounds",
    "kl_divergence",
    "lai_robbins_constant",
    "top_m_lower_bound",
    "top_m_upper_bound",
]


def kl_divergence(family: Family, mean: Numeric, other: Numeric) -> Array:
    """d(mean, other): the KL divergence from the family's law with one mean to that with another.

    Example:
        assert abs(jb.bounds.kl_divergence(jb.Bernoulli(), 0.5, 0.25) - 0.1438) < 1e-4
    """
    return _elementwise(Family.kl, *_checked_numbers(family, mean=mean, other=other))


def kl_confidence_bounds(family: Family, mean: Numeric, level: Numeric) -> tuple[Array, Array]:
    """The lower and upper ends of the interval of q with d(mean, q) ≤ level.

    After N pulls with exploration rate β, the level is β/N. It may be infinite.

    Garivier and Cappé, "The KL-UCB Algorithm for Bounded Stochastic Bandits and Beyond", COLT 2011.

    Bernoulli bounds are within 1e-14 of the exact ones in float64, and 1e-6 in float32.

    Example:
        lower, upper = jb.bounds.kl_confidence_bounds(jb.Bernoulli(), 0.5, 0.1)
        assert abs(lower - 0.2871) < 1e-4 and abs(upper - 0.7129) < 1e-4
    """
    checked = _checked_numbers(family, mean=mean, level=level)
    return _elementwise(Family.lower_bound, *checked), _elementwise(Family.upper_bound, *checked)


def chernoff_information(family: Family, mean: Numeric, other: Numeric) -> Array:
    """d*(mean, other) = d(z, mean) at the z where that equals d(z, other). It is symmetric."""
    checked = _checked_numbers(family, mean=mean, other=other)
    return _elementwise(explicit.chernoff_information, *checked)


@widening
def lai_robbins_constant(bandit: Bandit) -> Array:
    """Σ (μ* − μ_a) / d(μ_a, μ*) over the worse arms. Regret grows at least as this times ln T.

    The bound is asymptotic, and holds for policies that do well on every bandit of the family.

    Lai and Robbins, "Asymptotically Efficient Adaptive Allocation Rules", 1985.
    """
    return _measure(*_checked_bandit(bandit), function=explicit.lai_robbins_constant)


@widening
def h_star(bandit: Bandit, m: int = 1) -> Array:
    """H*, the least Σ 1 / d*(μ_a, c) over the c that separate the top m means from the rest.

    It is infinite if the m-th and (m + 1)-th largest means are equal.

    Kaufmann and Kalyanakrishnan, "Information Complexity in Bandit Subset Selection", COLT 2013.
    """
    bandit, valid = _checked_bandit(bandit, m)
    return _measure(bandit, valid, function=explicit.h_star, m=int(m))


@widening
def top_m_lower_bound(bandit: Bandit, m: int, *, delta: Numeric) -> Array:
    """The mean number of pulls that every δ-PAC strategy needs to find the exact top m.

    It is (Σ over the top m of 1/d(μ_a, μ_(m+1)) + Σ over the rest of 1/d(μ_a, μ_(m))) times the
    Bernoulli divergence d(δ, 1 − δ), for δ below 1/2. `characteristic_time` times that divergence
    is a tighter bound, which takes a solve.
    """
    bandit, valid = _checked_bandit(bandit, m)
    level, delta_valid = _checked_level(delta, bandit)
    valid = valid & delta_valid & require(level > math.log(2), "delta must be below 0.5", got=delta)
    time = _measure(bandit, valid, function=explicit.single_move_time, m=int(m))
    error = jnp.exp(-level)
    return time * (1 - 2 * error) * (level + jnp.log1p(-error))


@widening
def top_m_upper_bound(bandit: Bandit, m: int, *, delta: Numeric, alpha: Numeric = 2.1) -> Array:
    """The mean number of pulls that KL-LUCB needs at most for the exact top m, but for a constant.

    It is 4 α H* (ln A + ln ln A) with A = k₁ K H*^α / δ, and ln A taken as at least 1. The
    algorithm's threshold must be `UnionBound(alpha)` with α > 2, which also sets k₁. The constant
    left out depends on α alone, so on a very easy problem this can be below the true number.

    Kaufmann and Kalyanakrishnan, "Information Complexity in Bandit Subset Selection", COLT 2013.
    """
    bandit, valid = _checked_bandit(bandit, m)
    level, delta_valid = _checked_level(delta, bandit)
    require_scalar("alpha", alpha)
    alpha = real_array("alpha", alpha, level.dtype)
    above_two = (alpha > 2) & (alpha < math.inf)
    valid = valid & delta_valid & require(above_two, "alpha must be finite and above 2", got=alpha)
    hardness = _measure(bandit, valid, function=explicit.h_star, m=int(m))
    k1 = explicit.lucb_constant(alpha)
    rate = jnp.maximum(jnp.log(k1 * bandit.num_arms) + alpha * jnp.log(hardness) + level, 1)
    return 4 * alpha * hardness * (rate + jnp.log(rate))


def _checked_numbers(family: Family, **numbers: Numeric) -> tuple[Family, list[Array], Valid]:
    """The family, and the means or levels, broadcast together. A traced flag is elementwise."""
    require_family(family)
    dtype = float_dtype(family, numbers)
    arrays = {name: real_array(name, value, dtype) for name, value in numbers.items()}
    shapes = {name: np.shape(value) for name, value in (arrays | vars(family)).items()}
    try:
        shape = np.broadcast_shapes(*shapes.values())
    except ValueError:
        raise ValueError(f"the shapes must broadcast together, got {shapes}") from None
    arrays = {name: namespace(array).broadcast_to(array, shape) for name, array in arrays.items()}
    # A flag is reduced over the axes after these, and an error names an index among them.
    kept = len(shape) if namespace(family, arrays) is jnp else 0
    family, valid = family.checked(dtype, shape, kept)
    for name, array in arrays.items():
        if name == "level":
            valid &= require(array >= 0, "level must be at least 0", got=array, batch_ndim=kept)
        else:
            valid &= family.check_means(name, array, batch_ndim=kept)
    return family, list(arrays.values()), valid


def _checked_bandit(bandit: Any, *size: Any) -> tuple[Bandit, Valid]:
    """With the `size` of the top, if the measure has one."""
    checked, valid = checked_bandit(bandit)
    checked.require_regret_bound()
    if size and checked.num_arms == 1:
        raise ValueError("bandit has one arm, so there is no top m to tell from the rest")
    m = whole_number("m", *size, most=checked.num_arms - 1) if size else 1
    return checked, valid & require_precision(bandit, TopM(m))


def _checked_level(delta: Numeric, bandit: Bandit) -> tuple[Array, Valid]:
    require_scalar("delta", delta)
    return log_inverse(delta, float_dtype(bandit))


def _elementwise(function: Callable[..., Array], *checked: Any) -> Array:
    return _apply(*checked, function=function)


@functools.partial(Program, small=True)
def _apply(family: Family, numbers: list[Array], valid: Valid, *, function: Any) -> Array:
    return unless_invalid(valid, function(family, *numbers))


@functools.partial(Program, small=True)
def _measure(bandit: Bandit, valid: Valid, *, function: Any, **options: int) -> Array:
    return unless_invalid(valid, each_instance(functools.partial(function, **options), bandit))

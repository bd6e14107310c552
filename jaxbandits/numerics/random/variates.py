"""Exact Poisson and binomial variates that stay cheap, and accurate in float32, when batched."""

import math

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxbandits.numerics import random
from jaxbandits.numerics.lanes import loop_until_settled
from jaxbandits.numerics.random.bits import Words
from jaxbandits.numerics.random.gamma import beta
from jaxbandits.numerics.special.elementary import log, log1p
from jaxbandits.numerics.special.entropy import relative_entropy
from jaxbandits.numerics.tracing.pytrees import choose

_LARGE_POISSON_MEAN = 10
# Up to so many trials are quickest drawn one by one, in groups of the second size.
_MOST_COUNTED, _AT_ONCE = 256, 4


def poisson(words: Words, mean: Array) -> Array:
    """One Poisson draw, as a floating-point number."""
    large = (mean >= _LARGE_POISSON_MEAN) & jnp.isfinite(mean)
    return lax.cond(
        large,
        lambda: _poisson_by_rejection(words, jnp.where(large, mean, _LARGE_POISSON_MEAN)),
        lambda: _poisson_by_search(words, jnp.where(large, 0, mean)),
    )


def _poisson_by_search(words: Words, mean: Array) -> Array:
    def goes_on(carry: tuple[Array, Array, Array]) -> Array:
        _, mass, above = carry
        return (above > uniform) & (mass > jnp.finfo(mean.dtype).eps * mean / 100)

    def step(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        count, mass, above = carry
        mass *= mean / (count + 1)
        return count + 1, mass, above - mass

    uniform = random.uniform(words, mean.dtype)
    return lax.while_loop(goes_on, step, (0 * mean, jnp.exp(-mean), -jnp.expm1(-mean)))[0]


def _poisson_by_rejection(key: Words, mean: Array) -> Array:
    """Hörmann's transformed rejection (1993), for a mean of at least 10."""
    b = 0.931 + 2.53 * jnp.sqrt(mean)
    a = -0.059 + 0.02483 * b

    def attempt(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        u, v = (random.uniform(random.threefry(key, carry[0], i), mean.dtype) for i in range(2))
        edge = jnp.minimum(u, 1 - u)
        whole = jnp.floor(mean)
        count = whole + jnp.floor((2 * a / edge + b) * (u - 0.5) + (mean - whole) + 0.43)
        hat = v * (1.1239 + 1.1328 / (b - 3.4)) / (a / edge**2 + b)
        accepted = (count >= 0) & (jnp.log(hat) <= _poisson_log_mass(count, mean))
        return carry[0] + 1, jnp.where(accepted, count, -1)

    return lax.while_loop(lambda c: c[1] < 0, attempt, (jnp.int32(0), -jnp.ones_like(mean)))[1]


def _poisson_log_mass(count: Array, mean: Array) -> Array:
    k = jnp.maximum(count, 1)
    log_mass = -relative_entropy(k, mean, mean - k) - jnp.log(2 * math.pi * k) / 2
    return jnp.where(count < 1, -mean, log_mass - stirling_error(k))


def stirling_error(x: Array) -> Array:
    """ln Γ(x) less Stirling's formula (x − 1/2) ln x − x + ln(2π)/2, with no cancellation."""
    # The series needs a large x, and Γ(x + 12) = Γ(x) x (x + 1) ... (x + 11).
    small, inverse = jnp.minimum(x, 12), 1 / jnp.where(x < 12, x + 12, x)
    rising = math.prod([(small + i) * inverse for i in range(1, 12)], start=small * inverse)
    shift = (small - 0.5) * log1p(12 / small) - 12 - log(rising)
    r = inverse**2
    series = (1 / 12 - r * (1 / 360 - r * (1 / 1260 - r * (1 / 1680 - r / 1188)))) * inverse
    return series + jnp.where(x < 12, shift, 0)


def binomial(key: Words, trials: Array, chances: Array) -> Array:
    """The successes in `trials` (n,), as int32.

    While there are many, the median of their uniforms is drawn, which decides half of them.
    """
    flipped = chances > 0.5

    def halve(carry: tuple[Array, ...]) -> tuple[Array, ...]:
        number, trials, chances, successes = carry
        rank, many = trials // 2 + 1, trials > _MOST_COUNTED
        shapes = (jnp.maximum(x, 1).astype(chances.dtype) for x in (rank, trials + 1 - rank))
        median = beta(random.threefry(key, number, 0), *shapes)
        below = median < chances
        left = jnp.where(below, trials - rank, rank - 1)
        chance = jnp.where(below, (chances - median) / (1 - median), chances / median)
        halved = left, chance, successes + jnp.where(below, rank, 0)
        return number + 1, *choose(many, halved, carry[1:])

    start = jnp.int32(1), trials, jnp.where(flipped, 1 - chances, chances), jnp.zeros_like(trials)
    _, left, chances, successes = loop_until_settled(
        lambda carry: carry[1].max() > _MOST_COUNTED, halve, start
    )
    stream, size = random.Stream.of(key), len(trials)
    bars = jnp.minimum(chances * 2.0**32, 2.0**32 - 256).astype(jnp.uint32)
    places = np.arange(size, dtype=np.uint32)

    def count(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        done, successes = carry
        for trial in (done + x for x in range(_AT_ONCE)):
            word = stream.word(trial.astype(jnp.uint32) * size + places)
            successes += ((word < bars) & (trial < left)).astype(jnp.int32)
        return done + _AT_ONCE, successes

    most = left.max()
    _, successes = loop_until_settled(lambda c: c[0] < most, count, (jnp.int32(0), successes))
    return jnp.where(flipped, trials - successes, successes)

"""Exact Gamma and Beta variates that stay cheap, and accurate in float32, when batched.

The many draws of one step take their bits from a SplitMix-style stream, seeded by Threefry from the
rule's key. Rejected draws alone are retried.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxbandits.numerics import random
from jaxbandits.numerics.lanes import loop_until_settled
from jaxbandits.numerics.random.bits import Words
from jaxbandits.numerics.special.elementary import fitted, log, polynomial

# Rejected draws are retried one at a time within groups of this size.
_GROUP = 16

# Each is within 1e-7 of its function. XLA would compute a sine one number at a time.
_SINE = fitted(lambda square: np.pi * np.sinc(np.sqrt(square)), 4, 0, 0.25)
_COSINE = fitted(lambda square: np.cos(np.pi * np.sqrt(square)), 4, 0, 0.25)


def gamma(key: Words, shapes: Array) -> Array:
    """One Gamma draw of scale 1 for each of `shapes` (n,), which are at least 1."""
    return _by_rejection(key, [shapes], lambda draw: draw)


def beta(key: Words, a: Array, b: Array) -> Array:
    """One Beta draw for each pair of shapes in `a` and `b` (n,), which are at least 1."""
    return _by_rejection(key, [a, b], lambda x, y: x / (x + y))


def _by_rejection(key: Words, shapes: Sequence[Array], combine: Callable[..., Array]) -> Array:
    """`combine`, which must be positive, of one Gamma draw for each of one or two shapes.

    A draw that has been rejected is 0 until another try succeeds.
    """
    size, stream = len(shapes[0]), random.Stream.of(key)
    groups = -(-size // _GROUP)
    length = -(-size // groups)
    padding = 0, groups * length - size
    shapes = [jnp.pad(x, padding, constant_values=1).reshape(length, groups) for x in shapes]
    places = jnp.arange(length, dtype=jnp.int32)[:, None]
    numbers = np.arange(length * groups, dtype=np.uint32).reshape(length, groups)

    def attempt(numbers: Any, shapes: Sequence[Array]) -> Array:
        draws, rejected = _attempt(stream, numbers, shapes)
        return jnp.where(rejected, 0, combine(*draws))

    def first_rejected(draws: Array) -> Array:
        return jnp.where(draws == 0, places, length).min(0)

    def retry(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        used, draws, first = carry
        chosen = places == first[None, :]
        fresh = attempt(used + numbers[0], [jnp.where(chosen, x, 0).sum(0) for x in shapes])
        draws += jnp.where(chosen, fresh[None, :], 0)
        return used + groups, draws, first_rejected(draws)

    draws = attempt(numbers, shapes)
    start = jnp.uint32(numbers.size), draws, first_rejected(draws)
    return loop_until_settled(lambda carry: carry[2].min() < length, retry, start)[1].reshape(-1)[
        :size
    ]


def _attempt(
    stream: random.Stream, number: Any, shapes: Sequence[Array]
) -> tuple[list[Array], Array]:
    """One try of Marsaglia and Tsang's method (2000), in which two draws stand or fall together."""
    radial, angular, test, spare = (
        stream.uniform(4 * number + i, shapes[0].dtype) for i in range(4)
    )
    draws: list[Array] = []
    log_chance, outside = jnp.zeros_like(test), jnp.zeros_like(test, bool)
    normals = _normal_pair(radial, angular)
    for place, (shape, normal) in enumerate(zip(shapes, normals, strict=False)):
        centre = shape - 1 / 3
        y = normal * lax.rsqrt(9 * centre)
        # A shape of 1 is rejected most often, but it is the exponential law and needs no test.
        # The spare uniform serves the first draw only.
        exponential = (shape == 1) & (place == 0)
        logarithm = log(jnp.where(exponential, spare, 1 + y))
        # Their test is ln u < 3 centre (ln(1 + y) − y + y²/2 − y³/3), which cancels for small y.
        series = -(y**4) * (1 / 4 - y * (1 / 5 - y * (1 / 6 - y * (1 / 7 - y * (1 / 8)))))
        direct = logarithm - y * (1 - y * (1 / 2 - y * (1 / 3)))
        log_chance += jnp.where(
            exponential, 0, 3 * centre * jnp.where(abs(y) < 0.1, series, direct)
        )
        outside |= (y <= -1) & ~exponential
        draws.append(jnp.where(exponential, -logarithm, centre * (1 + y) ** 3))
    return draws, outside | (log(test) > log_chance)


def _normal_pair(radial: Array, angular: Array) -> tuple[Array, Array]:
    """Two independent normals from two uniforms, by Box and Muller's transform."""
    centred = angular - 0.5
    sine, cosine = centred * polynomial(_SINE, centred**2), polynomial(_COSINE, centred**2)
    radius = jnp.sqrt(-2 * log(radial))
    return radius * (2 * sine * cosine), radius * (1 - 2 * sine**2)

"""Where local searches start. All are fixed, so that a result does not depend on a key."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array


def _normals(count: int, size: int) -> np.ndarray:
    return np.random.RandomState(0).standard_normal((count, size))  # a frozen stream


def starts_around(model: Any, theta: Array, count: int) -> Array:
    """θ itself, 0, and pairs of opposite points from far to near.

    Two pairs in three are in the model's own units: those in which a step along a coordinate
    changes the means by about their spread. The others are in θ's size, or in 1's.
    """
    pairs, means = max(count - 2, 0) // 2, model.means(theta)
    sizes, slopes = jnp.maximum(abs(theta), 1), abs(jax.jacfwd(model.means)(theta)).max(0)
    units = jnp.fmin((means.max() - means.min()) / slopes, 3 * sizes)
    units = jnp.where(units > 0, units, abs(theta))
    scales = jnp.stack([sizes if pair % 3 == 1 else units for pair in range(pairs)])
    offsets = _normals(pairs, len(theta)) * np.geomspace(1.5, 0.3, pairs)[:, None]
    moves = offsets.astype(theta.dtype) * scales
    return jnp.concatenate([theta[None], 0 * theta[None], theta[None] + moves, theta[None] - moves])


def starts_anywhere(like: Array, count: int) -> Array:
    """0, and points whose coordinates have any sign, and sizes from about 0.1 to 1,000."""
    signed, exponents = np.split(_normals(count, 2 * len(like)), 2, 1)
    points = signed * 10 ** np.minimum(1.2 * abs(exponents), 3) * (np.arange(count) > 0)[:, None]
    return jnp.asarray(points, like.dtype)

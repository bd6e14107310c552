"""The chance of error allowed."""

import numpy as np
from jax import Array
from jax.typing import DTypeLike

from jaxbandits.numerics.tracing.checks import Valid, require
from jaxbandits.numerics.tracing.pytrees import Numeric, is_traced, namespace, real_array


def log_inverse(delta: Numeric, dtype: DTypeLike) -> tuple[Array, Valid]:
    """ln(1/δ). A concrete δ is read in float64, so 1e-100 is fine in either precision."""
    delta = real_array("delta", delta, dtype if is_traced(delta) else np.float64)
    if delta.ndim > 1 or delta.size == 0:
        raise ValueError(f"delta must be a number or a list of numbers, got shape {delta.shape}")
    valid = require((delta > 0) & (delta < 1), "delta must be strictly between 0 and 1", got=delta)
    xp = namespace(delta)
    return xp.asarray(-xp.log(delta), dtype), valid

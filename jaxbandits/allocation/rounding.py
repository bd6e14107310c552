"""From weights to whole pulls."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandits.allocation.constraints import checked_shares, require_box
from jaxbandits.numerics.solvers.apportionment import apportion, spanning_first, support
from jaxbandits.numerics.solvers.linalg import dot, row_span
from jaxbandits.numerics.tracing.checks import (
    Valid,
    require,
    require_finite,
    require_positive,
    require_scalar,
    whole_number,
)
from jaxbandits.numerics.tracing.labels import Labels
from jaxbandits.numerics.tracing.pytrees import (
    Numeric,
    float_dtype,
    given_dtype,
    is_traced,
    namespace,
    real_array,
)


def round_to_pulls(
    weights: Numeric,
    total: Numeric,
    *,
    arms: Numeric = None,
    floor: Numeric = None,
    cap: Numeric = None,
) -> Array:
    """Whole pulls that sum to `total`, in proportion to `weights` (..., K).

    Weights below 1e-6 of the largest (1e-4 in float32) are a solver's zeros, and get no pulls.
    If s weights remain, each gets at least (total − s) times its share, so no variance grows by
    more than the factor total / (total − s). This is Pukelsheim and Rieder's efficient rounding.
    The total may be traced. Traced input that is invalid gives -1 for every arm.

    A total below s leaves arms out, and can lose a direction. Given `arms`, (K, d) or (..., K, d),
    the pulls keep the rank of the arms that have weight, and a total below that rank is invalid.

    They are then one pull each of arms that span, chosen greedily for the determinant of V, and of
    the heaviest others. The rank is found in the precision of the arms, so under `jit` centre
    features such as years first.

    With a `floor` or a `cap` on the shares, one number or one an arm, each arm gets from
    ⌈floor total⌉ to ⌊cap total⌋ pulls. That comes before the shares, and a total that cannot be
    split so is invalid.
    """
    (known := Labels()).ordered("weights", weights, ("arm",))
    weights, arms = real_array("weights", weights), known.ordered("arms", arms, ("arm", "feature"))
    weights = weights.astype(float_dtype(weights))
    if weights.ndim == 0 or weights.shape[-1] == 0:
        raise ValueError(f"weights must have shape (K,), one number an arm; got {weights.shape}")
    axes = weights.ndim - 1
    valid = require_positive("weights", weights, or_zero=True, batch_ndim=axes)
    valid &= require(weights.any(-1), "weights must not all be 0", batch_ndim=axes)
    if is_traced(total):
        require_scalar("total", total)
        valid &= (total >= 0) & (total.astype(jnp.int32) == total)
    else:
        total = np.int32(whole_number("total", total, least=0))
    ends, used = None, support(weights)
    if floor is not None or cap is not None:
        box = (known.ordered(*given, ("arm",)) for given in (("floor", floor), ("cap", cap)))
        bounds, fits = whole_bounds(weights.shape[-1], total, *box)
        ends = tuple(end.astype(np.int32) for end in bounds)
        valid, used = valid & fits, used & (ends[1] > 0)
    if arms is None:
        return _round(weights, total, valid, ends)
    arms = real_array("arms", arms)
    if arms.shape[:-1] not in (weights.shape, weights.shape[-1:]) or not arms.shape[-1]:
        raise ValueError(f"arms must have a row for each weight {weights.shape}; got {arms.shape}")
    valid &= require_finite("arms", arms, batch_ndim=arms.ndim - 2)
    xp = namespace(used, arms)
    # Concrete arms keep their own precision, which says what is rounding and what is a direction.
    exact = arms.dtype.kind in "biu" or arms.dtype.itemsize == 8
    rows = xp.where(used[..., None], arms, 0).astype(float if exact else np.float32)
    span = row_span(rows)
    rank = span.spanned.sum(-1)
    message = f"total must be at least {rank.max(initial=0)} to keep the rank of the weighted arms"
    valid &= require(total >= rank, message, got=total, batch_ndim=axes)
    whitened = dot(rows, span.basis * span.spanned[..., None, :]).astype(weights.dtype)
    if ends is None:
        return _round_within_rank(weights, total, valid, whitened, rank)
    uncapped = row_span(xp.where(support(weights)[..., None], arms, 0).astype(rows.dtype))
    message = "the caps leave no whole pull to an arm that the rank needs; raise the total"
    valid &= require(rank == uncapped.spanned.sum(-1), message, batch_ndim=axes)
    least = _spanning_bounds(weights, ends[0], whitened, rank)
    message = "total is too small to keep both the floors and the rank of the weighted arms"
    valid &= require(least.sum(-1) <= total, message, batch_ndim=axes)
    return _round(weights, total, valid, (least, ends[1]))


def whole_bounds(size: int, total: Any, floor: Numeric, cap: Numeric) -> tuple[Any, Valid]:
    """The least and the most pulls of each arm, (K,) twice, out of a `total`."""
    xp, dtype = namespace(total, floor, cap), given_dtype(floor, cap)
    dtype = jax.dtypes.canonicalize_dtype(dtype) if xp is jnp else dtype
    floor = checked_shares("floor", 0 if floor is None else floor, size, dtype)
    cap = checked_shares("cap", 1 if cap is None else cap, size, dtype)
    eps, counting = float(np.finfo(dtype).eps), np.int32 if xp is jnp else np.int64
    valid = require_box(floor, cap, size, eps, None)

    def whole(shares: Any, otherwise: Any) -> Any:
        pulls = xp.broadcast_to(shares * total, (size,))
        exact = abs(xp.round(pulls) - pulls) <= 2 * eps * pulls
        return xp.where(exact, xp.round(pulls), otherwise(pulls)).astype(counting)

    least, most = whole(floor, xp.ceil), whole(cap, xp.floor)
    fits = (least <= most).all() & (least.sum() <= total) & (most.sum(dtype=dtype) >= total)
    message = "no whole pulls of that total are within the floors and caps; change the total"
    return (least, most), valid & require(fits, message)


@jax.jit
def _round(weights: Array, total: Array, valid: Array, ends: Any = None) -> Array:
    def rounded(weights: Array, valid: Array, *ends: Array) -> Array:
        counts = apportion(jnp.where(valid, weights, 0), total.astype(jnp.int32), *ends)
        return jnp.where(valid, counts, -1)

    valid, ends = jnp.broadcast_to(valid, weights.shape[:-1]), ends or ()
    signature = f"(k),(){',(k)' * len(ends)}->(k)"
    return jnp.vectorize(rounded, signature=signature)(weights, valid, *ends)


@jax.jit
def _spanning_bounds(weights: Array, least: Array, rows: Array, rank: Array) -> Array:
    """With a pull for each of some arms that span. Those that have a floor go first."""
    few = jnp.vectorize(spanning_first, signature="(k),(),(k,d),()->(k)")
    return jnp.maximum(least, few(jnp.where(least > 0, 1e6 * weights, weights), rank, rows, rank))


@jax.jit
def _round_within_rank(weights: Array, total: Array, valid: Any, rows: Array, rank: Any) -> Array:
    few = jnp.vectorize(spanning_first, signature="(k),(),(k,d),()->(k)")
    scarce = valid & (total < support(weights).sum(-1))
    usual = _round(weights, total, valid)
    return jnp.where(scarce[..., None], few(weights, total, rows, rank), usual)

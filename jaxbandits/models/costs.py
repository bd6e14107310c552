"""What pulls cost. With costs, a design is chosen as shares of spending."""

from typing import Any

from jax import Array
from jax.typing import DTypeLike

from jaxbandits.numerics.tracing.checks import Valid, require_positive
from jaxbandits.numerics.tracing.pytrees import Numeric, namespace, real_array


def checked_costs(costs: Numeric, dtype: DTypeLike, shape: tuple[int, ...]) -> tuple[Any, Valid]:
    """With the `shape` of the means."""
    if costs is None:
        return None, True
    costs = real_array("costs", costs, dtype)
    if costs.shape not in (shape, shape[-1:]):
        raise ValueError(
            f"costs must have one number for each of the {shape[-1]} arms; got shape {costs.shape}"
        )
    costs = namespace(costs).broadcast_to(costs, shape)
    return costs, require_positive("costs", costs, batch_ndim=len(shape) - 1)


def per_cost(amounts: Array, costs: Array | None) -> Array:
    """Amounts for each pull (..., K), as amounts for the spending of an average pull."""
    return amounts if costs is None else amounts * (costs.mean() / costs)


def pull_shares(spending: Array, costs: Array | None) -> Array:
    if costs is None:
        return spending
    pulls = spending / costs
    return pulls / pulls.sum()


def spending_shares(pulls: Array, costs: Array | None) -> Array:
    return pull_shares(pulls, None if costs is None else 1 / costs)

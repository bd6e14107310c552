"""Small linear algebra against NumPy, at the sizes where its method changes."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxbandits.numerics.lanes import over_lanes
from jaxbandits.numerics.lanes.values import Lanes
from jaxbandits.numerics.solvers.linalg import inverse_form, weighted_gram


@pytest.mark.parametrize("size", [1, 2, 6, 13])
def test_norms_and_solutions_in_lanes_of_every_rank(size):
    rng = np.random.default_rng(size)
    rows = rng.normal(size=(size + 3, size))
    # Lane n has pulled only the first n rows.
    weights = np.triu(rng.uniform(1, 100, (size + 3, size + 4)), 1)

    def measure(weights):
        form = inverse_form(weighted_gram(jnp.asarray(rows), weights))
        return form.squared_norms(jnp.asarray(rows), abs(rows).max(0)), form.solve(weights @ rows)

    norms, solutions = jax.jit(over_lanes(measure, size + 4))(Lanes(weights))
    for lane, own in enumerate(weights.T):
        gram = rows.T * own @ rows
        expected = np.einsum("ai,ij,aj->a", rows, np.linalg.pinv(gram, 1e-12), rows)
        expected[lane:] += 0 if lane >= size else np.inf
        np.testing.assert_allclose(norms.array[:, lane], expected, rtol=1e-7)
        np.testing.assert_allclose(gram @ solutions.array[:, lane], own @ rows, atol=1e-7)


@pytest.mark.parametrize("size", [3, 14, 25])
def test_norms_from_an_origin_under_a_matrix_that_is_factored_often(size):
    rows = np.random.default_rng(size).normal(size=(2 * size, size))

    @jax.jit
    def measure(rows):
        form = inverse_form(rows.T @ rows, often=True)
        return form.squared_norms(rows, abs(rows).max(0), rows[0])

    expected = (((rows - rows[0]) @ np.linalg.pinv(rows)) ** 2).sum(1)
    np.testing.assert_allclose(measure(rows), expected, rtol=1e-10)

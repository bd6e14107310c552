"""`over_lanes` must give what `jax.vmap` gives."""

import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from jaxbandits.numerics.lanes import first_success, loop_until_settled, over_lanes, rarely
from jaxbandits.numerics.lanes.values import Lanes, is_lanes

WIDTH = 8


def reductions(x, table, i):
    coarse = jnp.round(x)  # has ties, of which the first must win
    broken = x.at[i].set(jnp.nan)
    return (
        (table * x[:, None]).sum(), x.max(), x.min(), (x > 0).any(), (x > -1).all(),
        coarse.argmax(), coarse.argmin(), broken.argmax(), broken.max(), jnp.cumsum(x),
    )  # fmt: skip


def products(x, table, i):
    own = table * x[0]
    return x @ table, table.T @ x, x @ x, own.T @ own, table.T @ own, own.T @ table, table @ own[0]


def factorisations(x, table, i):
    own = table + x[:, None]
    factor = jnp.linalg.cholesky(own.T @ own + jnp.eye(3))
    solved = lax.linalg.triangular_solve(factor, table, lower=True)
    return solved, jnp.linalg.svd(own, compute_uv=False), jnp.linalg.solve(factor, own[0])


def indexing(x, table, i):
    own = table + x[:, None]
    return (
        x[i], x[-1 - i], table[i], own[i], own.T[:, i], own[i, i % 3], x[jnp.stack([i, 0])], x[::2],
        x.at[i].add(2), x.at[i + 1].set(7), own.at[i].set(table[0]), own.reshape(-1)[::-1],
        jnp.concatenate([x, table[:, 0]]), jnp.sort(x), own[np.array([[2, 0], [1, 1]])],
        own[:, np.array([2, 0])], lax.dynamic_update_slice(own, own[:1] * 2, (1, 0)),
        lax.dynamic_update_index_in_dim(x, x[0], i, 0), lax.optimization_barrier((2 * x, table)),
    )  # fmt: skip


def doubled(row):
    return lax.while_loop(lambda row: abs(row[0]) < 5, lambda row: 2 * row, row)


def control_flow(x, table, i):
    counted = lax.while_loop(lambda c: c[0] < i, lambda c: (c[0] + 1, c[1] + x[c[0]]), (0, 0.0))
    scanned = lax.scan(lambda c, row: ((c[0] + 1, c[1] * x[0] + row), c[1]), (0, table[0]), table)
    return (
        counted, scanned,
        loop_until_settled(lambda v: v.min() < 0, lambda v: v + (v < 0), x),
        jax.vmap(doubled)(table * x[0]),
        lax.switch(i % 3, [jnp.sin, jnp.cos, lambda v: table[:, 0]], x),
        lax.cond(table[0, 0] > 0, lambda: x, lambda: -x),
        rarely(x[0] > 0, lambda: jnp.cumsum(x) * table[i, 0], x),
        jax.random.normal(jax.random.fold_in(jax.random.key(0), i), (2,)),
    )  # fmt: skip


def test_debug_printing_works(capsys):
    over_lanes(lambda x: jax.debug.print("{}", x), 2)(Lanes(jnp.array([3, 4])))
    assert capsys.readouterr().out.split() == ["3", "4"]


@pytest.mark.parametrize("size", [3, 50, 131])
@pytest.mark.parametrize("function", [reductions, products, factorisations, indexing, control_flow])
def test_agrees_with_vmap(function, size):
    rng = np.random.default_rng(size)
    x, table = rng.normal(size=(size, WIDTH)), rng.normal(size=(size, 3))
    i = np.r_[0, size - 1, rng.integers(size, size=WIDTH - 2)]
    expected = jax.jit(jax.vmap(function, (-1, None, -1), -1))(x, table, i)
    found = jax.jit(over_lanes(function, WIDTH))(Lanes(x), table, Lanes(i))
    for ours, theirs in zip(
        jax.tree.leaves(found, is_lanes), jax.tree.leaves(expected), strict=True
    ):
        assert ours.array.dtype == theirs.dtype
        np.testing.assert_allclose(ours.array, theirs, rtol=1e-11, atol=1e-11)


@pytest.mark.slow
def test_factorising_on_every_core_at_once_does_not_hang():
    """With `jax.vmap` in place of `over_lanes`, jaxlib 0.10.2 never finishes this."""
    script = """
import os, jax, numpy as np
from concurrent.futures import ThreadPoolExecutor
from jaxbandits.numerics.lanes.values import Lanes
from jaxbandits.numerics.lanes import first_success, over_lanes

def repeated(x):
    return jax.lax.fori_loop(0, 5, lambda _, x: x / jax.numpy.linalg.svdvals(x)[0], x)

program, x = jax.jit(over_lanes(repeated, 20_000)), Lanes(np.random.rand(4, 4, 20_000))
with ThreadPoolExecutor(os.cpu_count()) as pool:
    for result in pool.map(lambda _: np.asarray(program(x).array), range(3 * os.cpu_count())):
        assert abs(np.linalg.norm(result, 2, (0, 1)) - 1).max() < 1e-5
"""
    assert subprocess.run([sys.executable, "-c", script], timeout=300).returncode == 0


@pytest.mark.parametrize("width", [1, 7, 200])
def test_each_lane_gets_its_own_first_success(width):
    rng = np.random.default_rng(width)
    results = np.where(rng.random((30, width)) < rng.random(width) ** 3, 0, -9)
    results = np.maximum(results + rng.integers(5, size=results.shape), -1).astype(np.int32)
    wanted = np.arange(width) % 9 != 4

    def first(results, wanted):
        return first_success(lambda number: results[number], 25, 5, wanted)

    expected = [next((x for x in column[:25] if x >= 0), -1) for column in results.T]
    shared = jax.jit(over_lanes(first, width))(Lanes(results), Lanes(wanted)).array
    np.testing.assert_array_equal(shared, np.where(wanted, expected, -1))
    np.testing.assert_array_equal(shared, jax.vmap(first, -1)(results, wanted))

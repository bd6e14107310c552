"""Seeded random programs, on which `over_lanes` must give `jax.vmap`'s values and derivatives."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from jaxbandits.numerics.lanes import loop_until_settled, over_lanes, rarely
from jaxbandits.numerics.lanes.values import Lanes

WIDTH = 5

# Each of these has a rule that differs from the derivative of its body.
rounded = jax.custom_jvp(lambda x: jnp.round(x, 2))
rounded.defjvp(lambda x, t: (rounded(*x), jnp.cos(x[0]) * t[0]))
reversed_slope = jax.custom_vjp(lambda x: jnp.sin(x))
reversed_slope.defvjp(lambda x: (jnp.sin(x), x), lambda x, g: (-x * g,))


def root(a):
    """The x with x³ + x = a, by bisection."""

    def solve(excess, x):
        return lax.fori_loop(0, 30, lambda n, x: x - jnp.sign(excess(x)) * 2 * 0.5**n, x)

    return lax.custom_root(
        lambda x: x**3 + x - a, 0 * a, solve, lambda g, y: y / g(jnp.ones_like(y))
    )


def index(a):
    return (7 * a[0]).astype(int) % len(a)


# Each makes a vector from two. The second list can use a smaller program, f.
OPERATIONS = [
    lambda a, b: jnp.where(a > b, a * b, a - 1),
    lambda a, b: a / a.size + b.sum() / b.size - a.max() * b.min(),
    lambda a, b: a * (jnp.round(b) + b - lax.stop_gradient(b)).max(),  # ties share a derivative
    lambda a, b: a[jnp.round(b).argmax()] + b * a[b.argmin()],
    lambda a, b: a.at[index(b)].set(b[1]).at[index(a)].add(a[2]),
    lambda a, b: jnp.outer(a, b).T @ a / a.size + a @ b / a.size,
    lambda a, b: jnp.outer(a, b)[index(a)] + jnp.outer(b, a)[:, index(b)],
    lambda a, b: jnp.concatenate([a[1:], b[:1]])[::-1] + jnp.stack([a, b], 1).reshape(2, -1)[1],
    lambda a, b: jnp.sort(a) + jnp.cumsum(b)[np.arange(b.size) // 2] / b.size,
    lambda a, b: a * jnp.linalg.cholesky(jnp.outer(b[:2], b[:2]) + jnp.eye(2)).sum(),
    lambda a, b: lax.optimization_barrier(a * b) + a * b,
    lambda a, b: lax.cond(a[0] > 0, lambda: jnp.sqrt(a[0]) * b, lambda: a),
    lambda a, b: rounded(a) * b,
    lambda a, b: root(a) + b,
    lambda a, b: (
        a + lax.stop_gradient(loop_until_settled(lambda v: v.min() < 0, lambda v: v + (v < 0), b))
    ),
]
NESTINGS = [
    lambda f, a, b: lax.switch(index(a), [f, lambda a, b: b, lambda a, b: a * b], a, b),
    lambda f, a, b: rarely(b[1] > 0, lambda: f(a, b), a),
    lambda f, a, b: lax.scan(lambda c, x: (f(c, b) * x, c), a, b[:2])[1].sum(0),
    lambda f, a, b: lax.scan(lambda c, x: (c[::-1], f(c[0], x)), (a, b), jnp.stack([b, a]))[1][1],
    lambda f, a, b: jax.vmap(f, (0, None))(jnp.stack([a, b]), b).mean(0),
    lambda f, a, b: jax.jit(f)(b, a),
]
# JAX has only forward derivatives of the first, and only reverse ones of the second.
FORWARD = lambda a, b: lax.while_loop(lambda v: v @ v < 9, lambda v: 2 * v + b**2, a + 2 * b + 0.1)  # noqa: E731
REVERSE = lambda a, b: reversed_slope(a) * b  # noqa: E731


def random_program(rng, operations, length, depth):
    """Each step reads any earlier values, which may be shared, constant or a lane's own."""

    def step():
        if depth and rng.random() < 0.4:
            nest, inner = rng.choice(NESTINGS), random_program(rng, operations, 2, depth - 1)
            return lambda a, b: nest(lambda a, b: sum(inner(a, b)[-2:]) / 2, a, b)
        return rng.choice(operations)

    steps = [(step(), rng.random(2)) for _ in range(length)]

    def program(*given):
        values = [jnp.sin(1.0 + np.arange(given[0].size)), *given]
        for operation, picks in steps:
            values.append(jnp.sin(operation(*(values[int(p * len(values))] for p in picks))))
        return values[1:]

    return program


def on_lanes(function, keep_shared=False):
    def batched(x, y, shared):
        results = over_lanes(function, WIDTH, keep_shared=keep_shared)(Lanes(x), Lanes(y), shared)
        return [r.array if isinstance(r, Lanes) else jnp.stack([r] * WIDTH, -1) for r in results]

    return batched


SEEDS = [0, 1, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(2, 8))]


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.in_ci(2)
def test_values_and_derivatives_are_those_of_vmap(seed):
    rng, size, forward = np.random.default_rng(seed), [3, 19, 131][seed % 3], seed % 2
    function = random_program(rng, [*OPERATIONS, FORWARD if forward else REVERSE], 8, 2)
    shapes = [(size, WIDTH), (size, WIDTH), (size,)]
    point, direction = (tuple(rng.normal(size=shape) for shape in shapes) for _ in range(2))

    def with_derivatives(batched, point):
        if forward:
            return jax.jvp(batched, point, direction)
        values, pull_back = jax.vjp(batched, *point)
        return values, pull_back([direction[0]] * len(values))

    # Optimising the machine code would take far longer than running it.
    quickly = {"xla_backend_optimization_level": 0}
    compiled = jax.jit(with_derivatives, static_argnums=0, compiler_options=quickly)
    found, expected = (
        jax.tree.leaves(compiled(batched, point))
        for batched in (on_lanes(function, seed % 4 > 1), jax.vmap(function, (-1, -1, None), -1))
    )
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-9, atol=1e-9, strict=True)


def test_custom_rules_give_the_derivatives_worked_by_hand():
    a = np.linspace(-2, 2, WIDTH)
    x = np.array([np.roots([1, 0, 1, -value]) for value in a])
    x = x.real[abs(x.imag) < 1e-9]
    for function, first, second in [
        (rounded, np.cos(a), -np.sin(a)),
        (reversed_slope, -a, -np.ones(WIDTH)),
        (root, 1 / (3 * x**2 + 1), -6 * x / (3 * x**2 + 1) ** 3),
    ]:
        slopes = jax.grad(lambda a, f=function: over_lanes(f, WIDTH)(Lanes(a)).array.sum())
        np.testing.assert_allclose(jax.jit(slopes)(a), first, atol=1e-7)
        curvatures = jax.grad(lambda a, slopes=slopes: slopes(a).sum())
        np.testing.assert_allclose(jax.jit(curvatures)(a), second, atol=1e-7)


def test_what_is_closed_over_has_a_derivative_and_what_is_fixed_needs_none():
    def total(scale, zeros):
        return over_lanes(lambda x: rounded(scale) + jnp.sqrt(x), WIDTH)(Lanes(zeros)).array.sum()

    assert jax.jit(jax.grad(total))(1.0, np.zeros(WIDTH)) == pytest.approx(WIDTH * np.cos(1))

"""A goal and a family of one's own: rank four recipes by the tries that each needs to succeed."""

import jax
import jax.numpy as jnp

import jaxbandits as jb


@jb.pytree
class Ranking(jb.Goal):
    """All arms in order, the lowest first. Neighbours within `epsilon` may come either way."""

    epsilon: float = 0.0

    def answer(self, values: jax.Array) -> jax.Array:
        return jnp.argsort(values)

    def margins(self, values: jax.Array, answer: jax.Array) -> jax.Array:
        return jnp.diff(values[answer]) + self.epsilon


@jb.pytree
class Geometric(jb.Family):
    """The tries up to the first success."""

    lowest = 1.0

    def divergence(self, mean: jax.Array, other: jax.Array) -> jax.Array:
        return (mean - 1) * jnp.log((mean - 1) / (other - 1)) - mean * jnp.log(mean / other)

    def sample(self, key: jax.Array, mean: jax.Array) -> jax.Array:
        return jax.random.geometric(key, 1 / mean)


means = jnp.array([4.0, 1.5, 2.5, 7.0])
bandit, goal = jb.Bandit(Geometric(), means), Ranking(0.1)
jb.check_family(Geometric(), means)
jb.check_goal(goal, bandit)

best = jb.optimal_allocation(bandit, goal)
print(f"order {best.answer}, T = {best.time:.1f} within {best.gap:.0e}, weights {best.weights}")

runs = jb.identify(jax.random.key(0), jb.TopTwo(), bandit, goal, delta=0.05, runs=64, tile_width=64)
print(f"{runs.stopping_time.mean():.0f} pulls, {runs.correct.mean():.0%} correct")
print("proven:", runs.proven)

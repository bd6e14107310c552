"""Goals and families as a user would write them, outside the package."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np

import jaxbandits as jb


@jb.pytree
class Above(jb.Goal):
    """A mask, with margins of one arm."""

    level: float = 0.0
    epsilon: float = 0.0

    def answer(self, values):
        return values > self.level

    def margins(self, values, answer):
        return jnp.where(answer, values - self.level, self.level - values) + self.epsilon


@jb.pytree
class FurthestAbove(Above):
    def candidates(self, values):
        return jnp.array(list(itertools.product([False, True], repeat=len(values))))


@jb.pytree
class PlainBest(jb.Goal):
    """An index, with margins of two arms."""

    epsilon: float = 0.0
    keep: float = 1.0

    def answer(self, values):
        return values.argmax()

    def margins(self, values, answer):
        leads = values[answer] - self.keep * values + self.epsilon
        return leads.at[answer].set(jnp.inf)


@jb.pytree
class FurthestBest(PlainBest):
    def candidates(self, values):
        return jnp.arange(len(values))


@jb.pytree
class PlainTop(jb.Goal):
    m: int = jb.static()

    def answer(self, values):
        return jnp.sort(jnp.argsort(-values)[: self.m])

    def margins(self, values, answer):
        return (values[answer][:, None] - values).at[:, answer].set(jnp.inf).ravel()


@jb.pytree
class Ranking(jb.Goal):
    """An ordering."""

    def answer(self, values):
        return jnp.argsort(-values)

    def margins(self, values, answer):
        return -jnp.diff(values[answer])


@jb.pytree
class FirstBeatsAverage(jb.Goal):
    """A flag, with one margin of all arms."""

    def answer(self, values):
        return values[0] > values[1:].mean()

    def margins(self, values, answer):
        return jnp.where(answer, 1, -1) * (values[0] - values[1:].mean())


@jb.pytree
class AllGood(jb.Goal):
    """Pieces of several rows: an arm left out is good once no other is far enough ahead."""

    epsilon: float = 0.0
    keep: float = 1.0

    def answer(self, values):
        return values >= self.keep * values.max() - self.epsilon

    def margins(self, values, answer):
        leads = values[:, None] - self.keep * values + self.epsilon
        same = np.eye(len(values), dtype=bool)
        kept = jnp.where(answer[:, None] & ~same, leads, jnp.inf).reshape(-1, 1)
        kept = jnp.pad(kept, [(0, 0), (0, len(values) - 1)], constant_values=-jnp.inf)
        left_out = jnp.where(answer[:, None], jnp.inf, jnp.where(same, -jnp.inf, -leads))
        return jnp.concatenate([kept, left_out])


@jb.pytree
class Geometric(jb.Family):
    """Its divergence is NaN at the end of its range, and is not convex."""

    lowest = 1.0

    def divergence(self, mean, other):
        return (mean - 1) * jnp.log((mean - 1) / (other - 1)) - mean * jnp.log(mean / other)

    def sample(self, key, mean):
        return jax.random.geometric(key, 1 / mean)


@jb.pytree
class Gamma(jb.Family):
    shape: float = 1.0

    lowest = 0.0

    def divergence(self, mean, other):
        return self.shape * (mean / other - 1 - jnp.log(mean / other))

    def sample(self, key, mean):
        return mean / self.shape * jax.random.gamma(key, self.shape)

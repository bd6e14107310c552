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


@jb.pytree
class InverseGaussian(jb.Family):
    """Its variance is cubic in the mean, and its divergence is bounded above the mean."""

    lowest = 0.0

    def divergence(self, mean, other):
        return (mean - other) ** 2 / (2 * mean * other**2)

    def sample(self, key, mean):
        return jax.random.wald(key, mean)


@jb.pytree
class Counts(jb.Family):
    """`jb.Poisson`, by the textbook formula."""

    lowest = 0.0

    def divergence(self, mean, other):
        return mean * jnp.log(mean / other) - mean + other

    def sample(self, key, mean):
        return jax.random.poisson(key, mean)


@jb.pytree
class Coin(jb.Family):
    """`jb.Bernoulli`, by the textbook formula."""

    lowest, highest = 0.0, 1.0

    def divergence(self, mean, other):
        return mean * jnp.log(mean / other) + (1 - mean) * jnp.log((1 - mean) / (1 - other))

    def sample(self, key, mean):
        return jax.random.bernoulli(key, mean)


@jb.pytree
class Polyhedra(jb.Goal):
    """Any pieces (P, R, K) at all, as numbers, so that one program serves them all."""

    rows: jax.Array
    offsets: jax.Array

    def answer(self, values):
        return jnp.array(True)

    def margins(self, values, answer):
        return (self.rows * values).sum(-1) + self.offsets


@jb.pytree
class AnyAbove(jb.Goal):
    """An index, or −1 for none."""

    level: float

    def answer(self, values):
        return jnp.where(values.max() > self.level, values.argmax(), -1)

    def margins(self, values, answer):
        own = jnp.where(jnp.arange(len(values)) == answer, values - self.level, jnp.inf)
        return jnp.where(answer < 0, self.level - values, own)

    def candidates(self, values):
        return jnp.arange(len(values))


@jb.pytree
class BeatsFirst(FurthestAbove):
    def answer(self, values):
        return (values - values[0] > self.level).at[0].set(False)

    def margins(self, values, answer):
        return super().margins(values - values[0], answer)[1:]

    def candidates(self, values):
        return super().candidates(values)[: 2 ** (len(values) - 1)]


@jb.pytree
class NearlyAllGood(AllGood):
    slack: float = 0.0

    def margins(self, values, answer):
        return super().margins(values, answer).at[: -len(values)].add(self.slack)

    candidates = FurthestAbove.candidates


@jb.pytree
class NearlyTop(PlainTop):
    """An arm in the answer is wrong once some `rivals` others all lead it by ε."""

    epsilon: float = 0.0
    rivals: int = jb.static(default=1)

    def margins(self, values, answer):
        groups = jnp.array(list(itertools.combinations(range(len(values)), self.rivals)))
        leads = values[answer][:, None, None] - values[groups] + self.epsilon
        barred = jnp.isin(groups, answer) if self.rivals == 1 else groups == answer[:, None, None]
        return jnp.where(barred, jnp.inf, leads).reshape(-1, self.rivals)

    def candidates(self, values):
        return jnp.array(list(itertools.combinations(range(len(values)), self.m)))


@jb.pytree
class Smallest(FurthestBest):
    def answer(self, values):
        return values.argmin()

    def margins(self, values, answer):
        return ((1 + self.epsilon) * values - values[answer]).at[answer].set(jnp.inf)

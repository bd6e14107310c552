"""Models as a user would write them, and their times by a scan of each piece's whole boundary."""

import jax
import jax.numpy as jnp
import numpy as np
from scipy import optimize, special

import jaxbandits as jb


@jb.pytree
class Emax(jb.Model):
    doses: jax.Array
    family = jb.Gaussian(0.5)

    def means(self, theta):
        base, gain, log_ed50 = theta
        return base + gain * self.doses / (jnp.exp(log_ed50) + self.doses)

    def boundary(self, means, weights, goal):
        """Each ED50 leaves a regression through the point where one dose meets the level."""
        ed50 = np.geomspace(1e-9, 1e9, 8001)[:, None]
        shapes = self.doses / (ed50 + self.doses)
        for arm in range(len(means)):
            moves = shapes - shapes[:, [arm]]
            gains = (moves * (means - goal.level)) @ weights / (moves**2 @ weights)
            yield (goal.level + gains[:, None] * moves - means) ** 2 / (2 * 0.5**2)


@jb.pytree
class Peak(jb.Model):
    places: jax.Array
    family = jb.Poisson()

    def means(self, theta):
        return 1 + jnp.exp(theta[0] - (self.places - theta[1]) ** 2 / 2)

    def boundary(self, means, weights, goal):
        """A rival ties with the best when the peak is halfway between them."""
        heights = np.linspace(-15, 15, 60_001)[:, None]
        for rival in np.delete(self.places, means.argmax()):
            middle = (rival + self.places[means.argmax()]) / 2
            yield special.kl_div(means, 1 + np.exp(heights - (self.places - middle) ** 2 / 2))


@jb.pytree
class Umbrella(jb.Model):
    doses: jax.Array
    family = jb.Gaussian(0.5)

    def means(self, theta):
        height, peak, log_width = theta
        return height * jnp.exp(-(((self.doses - peak) / jnp.exp(log_width)) ** 2) / 2)


def umbrella_cost(model, theta, weights, answer, epsilon):
    """The least over a grid of peaks and widths, each with its best height of those that err."""
    means, step = np.asarray(model.means(theta)), model.doses[1] - model.doses[0]
    peaks = model.doses[0] + step * np.linspace(-3, 8, 1101)[:, None, None]
    widths = step * np.geomspace(0.13, 12, 451)[:, None]
    shapes = np.exp(-(((model.doses - peaks) / widths) ** 2) / 2).reshape(-1, len(means))
    leads = shapes.max(1) - shapes[:, answer]
    shapes, leads = shapes[leads > 1e-9], leads[leads > 1e-9]
    heights = np.maximum(shapes @ (weights * means) / (shapes**2 @ weights), epsilon / leads)
    return ((heights[:, None] * shapes - means) ** 2 @ weights).min() / (2 * 0.5**2)


@jb.pytree
class Saturation(jb.Model):
    doses: jax.Array
    family = jb.Bernoulli()

    def means(self, theta):
        return -jax.nn.sigmoid(theta[0]) * jnp.expm1(-jnp.exp(theta[1]) * self.doses)

    def boundary(self, means, weights, goal):
        """A ceiling fixes the rate at which one dose meets the level."""
        ceilings = goal.level + (1 - goal.level) * special.expit(np.linspace(-25, 25, 40_001))
        for dose in self.doses:
            rates = -np.log1p(-goal.level / ceilings) / dose
            others = -ceilings[:, None] * np.expm1(-np.outer(rates, self.doses))
            yield special.rel_entr(means, others) + special.rel_entr(1 - means, 1 - others)


@jb.pytree
class Decay(jb.Model):
    times: jax.Array
    family = jb.Poisson()

    def means(self, theta):
        return jnp.exp(theta[0] - theta[1] * self.times)

    def boundary(self, means, weights, goal):
        rates = np.linspace(-5, 5, 20_001)[:, None]
        for time in self.times:
            yield special.kl_div(means, goal.level * np.exp(rates * (time - self.times)))


@jb.pytree
class Linear(jb.Model):
    arms: jax.Array
    family: jb.Family = jb.Gaussian()

    def means(self, theta):
        return self.arms @ theta


@jb.pytree
class Logistic(jb.Model):
    arms: jax.Array
    family = jb.Bernoulli()

    def means(self, theta):
        return jax.nn.sigmoid(self.values(theta))

    def values(self, theta):
        return self.arms @ theta


def closest_divergences(model, means, weights, goal):
    """Of each arm, at the closest point of each piece."""
    tables = model.boundary(means, weights + 1e-12, goal)
    return np.array([table[(table @ weights).argmin()] for table in tables])


def scanned_time(model, theta, goal):
    """The least Σ n that costs each alternative 1. They are added until none costs less."""
    means = np.asarray(model.means(np.asarray(theta)))
    pulls, cuts = np.ones(len(means)), np.zeros((0, len(means)))
    for _ in range(500):
        found = closest_divergences(model, means, pulls, goal)
        if len(cuts) and (found @ pulls).min() > 1 - 1e-6:
            return pulls.sum()
        cuts = np.concatenate([cuts, found])
        pulls = optimize.linprog(np.ones(len(means)), -cuts, -np.ones(len(cuts))).x
    raise AssertionError("the scan did not settle")

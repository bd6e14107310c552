"""The exact error and stopping time of the GLR rule on two Gaussian arms, by quadrature.

If the arms are pulled in rounds, the summed difference of their rewards is a random walk S with
unit steps. After n rounds the evidence is (|S| + nε)² / 2n.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from scipy import special

import jaxbandits as jb

gauss_legendre = functools.cache(np.polynomial.legendre.leggauss)


def walk(drift, epsilon, chances):
    """The chance of ending below 0, and the mean pulls.

    `chances(n)` lists the equally likely (pulls, threshold) at which step n of the walk is judged.
    """
    places, masses, error, pulls, n = np.zeros(1), np.ones(1), 0.0, 0.0, 0
    while masses.sum() > 1e-9:
        n += 1
        centres, share, kept = places + drift, masses / len(chances(n)), []
        for time, level in chances(n):
            edge = max(np.sqrt(2 * n * max(level, 0)) - n * epsilon, 0)
            below, above = special.ndtr(-edge - centres), special.ndtr(centres - edge)
            error, pulls = error + share @ below, pulls + time * share @ (below + above)
            nodes, weights = gauss_legendre(32 * (1 + int(edge / 10)))
            density = np.exp(-((edge * nodes[:, None] - centres) ** 2) / 2) / np.sqrt(2 * np.pi)
            kept.append([edge * nodes, edge * weights * (density @ share)])
        places, masses = np.concatenate(kept, 1)
    return error, pulls


def against_a_known_arm(gaps):
    """A first arm of unit variance that leads a noiseless one by each gap."""
    return jb.Bandit(
        jb.Gaussian(np.reshape([1.0, 1e-6], (1,) * np.ndim(gaps) + (2,))),
        np.multiply.outer(gaps, [1.0, 0.0]),
    )


def exact(gap, epsilon, level):
    """For `Uniform` on `against_a_known_arm`, and a non-decreasing threshold `level(pulls)`."""

    def chances(n):
        # The noisy arm comes first or second in its round, but there is no evidence at one pull.
        return [(time, level(time)) for time in (max(2 * n - 1, 2), 2 * n)]

    return walk(gap, epsilon, chances)


def as_function(threshold, delta):
    """A threshold on two arms as a function of the total pulls."""
    pulls = jnp.arange(4096)[:, None] * jnp.array([[1, 0]])
    levels = jax.jit(jax.vmap(lambda own: threshold(own, -np.log(delta), None, None)))(pulls)
    return np.asarray(levels).__getitem__


@jb.pytree
class Network:
    """ln(1/δ) plus a small neural network of the log of the pulls."""

    layers: dict

    def __call__(self, pulls, log_inverse_delta, problem, goal):
        hidden = jnp.tanh(self.layers["in"] * jnp.log(pulls.sum() + 1.0) + self.layers["bias"])
        return log_inverse_delta + hidden @ self.layers["out"]


def network(out=(0.5, 0.4)):
    return Network({"in": np.array([0.5, 0.3]), "bias": np.array([-1.0, 0]), "out": np.array(out)})

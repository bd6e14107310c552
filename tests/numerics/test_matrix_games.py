import jax
import numpy as np
from scipy.optimize import linprog

from jaxbandits.numerics.maximin.matrix_games import safest_mix


def test_the_mix_nearly_secures_the_value_of_the_allowed_rows():
    rng, solve = np.random.default_rng(0), jax.jit(safest_mix)
    for payoffs in rng.uniform(size=(30, 6, 5)):
        allowed = np.arange(6) < rng.integers(1, 6)
        rows = payoffs[allowed]
        value = 1 / linprog(np.ones(5), -rows, -np.ones(len(rows))).fun
        mix = solve(np.where(allowed[:, None], payoffs, -np.inf), allowed)
        assert abs(mix.sum() - 1) < 1e-12 and value - 0.02 < (rows @ mix).min() < value + 1e-9

"""Learns a sampling rule with two small networks, and sets it beside the library's rules.

The task is to find a good arm among 12 random ones in 3 dimensions. A proven threshold
holds for any sampler, so the learned rule keeps the guarantee. `--quick` makes a token fit.
"""

import sys

import jax
import jax.numpy as jnp
import numpy as np

import jaxbandits as jb

QUICK, DELTA = "--quick" in sys.argv, 0.05
key, fresh_key, runs_key = jax.random.split(jax.random.key(0), 3)
goal = jb.Best(0.5)


def family(key: jax.Array, instances: int = 64) -> jb.LinearBandit:
    """Normal arms, whose squared length is 1 on average, and θ on the unit sphere."""
    draws = np.asarray(jax.random.normal(key, (instances, 13, 3)))
    theta = draws[:, 0] / np.linalg.norm(draws[:, 0], axis=1, keepdims=True)
    return jb.LinearBandit(draws[:, 1:] / 3**0.5, theta)


def untrained(seed: int, inputs: int = 5, hidden: int = 16) -> dict[str, np.ndarray]:
    """A network whose output is 0."""
    normal = np.random.default_rng(seed).normal
    first = {"inner": normal(size=(inputs, hidden)) / inputs**0.5, "bias": normal(size=hidden) / 2}
    return first | {"outer": np.zeros(hidden), "direct": np.zeros(inputs)}


def scores(network: dict[str, jax.Array], *features: jax.Array) -> jax.Array:
    inputs = jnp.stack(jnp.broadcast_arrays(*features), 1)
    hidden = jnp.tanh(inputs @ network["inner"] + network["bias"])
    return inputs @ network["direct"] + hidden @ network["outer"] / 4


@jb.pytree
class Network(jb.tuning.RandomizedRule):
    """One network weighs the rivals of the best answer so far, and the other scores the arms."""

    of_rivals: dict[str, jax.Array]
    of_arms: dict[str, jax.Array]

    needs_goal = True

    def logits(self, state: jb.State) -> jax.Array:
        arms, counts = state.problem.arms, state.counts + 0.01
        costs, slopes, _ = jb.parts.piece_costs(state, weights=counts)
        variances = jb.parts.squared_norms(state, arms, weights=counts)
        gains = slopes / (1 + variances)  # the evidence that a pull adds, (rival, arm)
        most, lead = gains.max(1) + 1e-4, jnp.minimum(costs - costs.min(), 20)
        progress = jnp.log1p(costs.min()) - 1, jnp.log(state.round / 40)
        urgency = scores(
            self.of_rivals, lead / 2, jnp.log1p(lead), jnp.log(most) / 2 + 1, *progress
        )
        use = jax.nn.softmax(jnp.where(jnp.isinf(costs), -jnp.inf, urgency)) @ (
            gains / most[:, None]
        )
        shortfall, doubt = use / (use.max() + 1e-9) - 1, jnp.log(variances * state.round / 3)
        values = arms @ state.estimate
        return scores(self.of_arms, 10 * shortfall, doubt, values - values.max(), *progress)


# The threshold is tuned for a hand-made rule, and then serves all alike.
tuned = jb.tuning.fit_proven(key, jb.thresholds.EValue(), jb.LinGapE(), family, goal, delta=DELTA)
stop = {"delta": DELTA, "threshold": tuned.threshold}

size = {"steps": 2, "runs": 256} if QUICK else {"steps": 80, "runs": 2048}
start = Network(untrained(0), untrained(1))
fit = jb.tuning.tune_rule(key, start, family, goal, **stop, **size)
print(f"Learning took the network from {fit.initial_loss:.1f} pulls to {fit.loss:.1f}.")

rules = {"network": fit.rule, "LinGapE()": jb.LinGapE()}
if not QUICK:
    rules["LeBAI(bonus_scale=0.01)"] = jb.LeBAI(bonus_scale=0.01)
    rules["TopTwo(skip_beaten=True)"] = jb.TopTwo(skip_beaten=True)
    rules["FrankWolfe()"] = jb.FrankWolfe()

fresh, pulls = family(fresh_key, 64 if QUICK else 2000), {}
for name, rule in rules.items():
    runs = jb.identify(runs_key, rule, fresh, goal, runs=2, tile_width=96, **stop)
    assert runs.proven and runs.stopped.all()
    pulls[name] = np.asarray(runs.stopping_time).mean(1)
    errors = f"{(~runs.correct).sum()} errors in {runs.correct.size} runs"
    print(f"{name:26} {pulls[name].mean():6.1f} pulls, {errors}")

learned = pulls.pop("network")
best = min(pulls, key=lambda name: pulls[name].mean())
ratio = learned.mean() / pulls[best].mean()
# The error of a ratio of means, paired by instance.
error = (learned - ratio * pulls[best]).std(ddof=1) / len(learned) ** 0.5 / pulls[best].mean()
print(f"The network needs {ratio:.1%} ± {error:.1%} of the pulls of {best}.")

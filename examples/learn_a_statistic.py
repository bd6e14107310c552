"""States a stopping statistic, learns it with its sampler, audits it, and plots the errors.

    python examples/learn_a_statistic.py [--quick] [--apart]

The result is calibrated on this family of instances, and has no proof. `--apart` also tunes the
sampler and the stopping rule each without the other, for as many steps. The figure is errors.png.
"""

import argparse
import dataclasses

import jax
import jax.numpy as jnp
import numpy as np

import jaxbandits as jb

GOAL, DELTAS, ROUNDS = jb.Best(0.2), [0.1, 0.03, 0.01], 3


def draw(key: jax.Array) -> jb.Bandit:
    return jb.Bandit(jb.Gaussian(), 0.7 * jax.random.normal(key, (1000, 5)))


@jb.pytree
class Pooled(jb.StoppingRule):
    """The rivals' costs, pooled by a soft minimum. Each is moved by how well it is measured."""

    log_softness: float = -2.0
    by_rival: float = 0.0
    by_leader: float = 0.0

    def evidence(self, state: jb.State, answer: jax.Array) -> jax.Array:
        costs, logs = jb.parts.piece_costs(state, answer=answer).costs, jnp.log1p(state.counts)
        softness = jnp.exp(self.log_softness)
        # The answer's own piece costs infinity, which would make the gradient NaN.
        moved = jnp.minimum(costs, 1000) + self.by_rival * logs + self.by_leader * logs[answer]
        pooled = -softness * jax.nn.logsumexp(-moved / softness)
        return jnp.where(state.pulls.all(), pooled, 0)


@jb.pytree
class Leaning(jb.tuning.RandomizedRule):
    """Leans toward the leader, cheap rivals, and arms with few pulls, by learned amounts."""

    weights: jax.Array

    needs_goal = True

    def logits(self, state: jb.State) -> jax.Array:
        leader = state.means.argmax()
        costs = jb.parts.piece_costs(state, answer=leader).costs
        leads = jnp.arange(state.num_arms) == leader
        behind = jnp.where(leads, 0, jnp.minimum(costs - costs.min(), 10))
        features = jnp.stack([leads, -behind, -jnp.log1p(state.counts)])
        return self.weights @ features + 30 * (state.pulls == 0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="few steps and runs")
    parser.add_argument("--apart", action="store_true", help="compare with tuning each part alone")
    arguments = parser.parse_args()
    steps, runs = (3, 4000) if arguments.quick else (40, 100_000)
    key, start = jax.random.key(0), jb.Strategy(Leaning(jnp.zeros(3)), stopping=Pooled())

    def tuned(strategy: jb.Strategy, learn: list[str], steps: int) -> jb.Strategy:
        options = {"delta": DELTAS, "learn": learn, "steps": steps, "runs": 4096, "rounds": ROUNDS}
        return jb.tuning.tune(key, strategy, draw, GOAL, **options).strategy

    strategies = {
        "calibrated only": tuned(start, [], 0),
        "learned together": tuned(start, ["sampling", "stopping"], steps),
        "TopTwo under EValue": jb.Strategy(jb.TopTwo()),
    }
    if arguments.apart:
        strategies["sampler alone"] = sampler = tuned(start, ["sampling"], steps)
        strategies["statistic alone"] = statistic = tuned(start, ["stopping"], (ROUNDS + 1) * steps)
        both = dataclasses.replace(statistic, sampling=sampler.sampling)
        strategies["learned apart"] = tuned(both, [], 0)

    audits = {
        name: jb.tuning.audit(key, None, strategy, draw, GOAL, delta=DELTAS, runs=runs)
        for name, strategy in strategies.items()
    }
    print(f"Mean pulls (error rate) on {runs:,} fresh instances, at delta = {DELTAS}")
    for name, audit in audits.items():
        cells = np.c_[audit.mean_stopping_time, audit.stopping_time_error, audit.error_rate]
        print(f"{name:20}", *(f"{x:6.1f} ± {y:.1f} ({z:.4f})" for x, y, z in cells), end="")
        # Calibrations differ a little by chance, so rules are compared at one measured error.
        errors = -np.log(audit.error_rate + 1e-9)
        even = np.interp(-np.log(0.02), errors, cells[:, 0], left=np.nan, right=np.nan)
        print(f"; {even:.1f} at an error of 0.02" if even > 0 else "")
    print(strategies["learned together"].sampling, strategies["learned together"].stopping)
    jb.plots.audits(audits).figure.savefig("errors.png", dpi=150)


if __name__ == "__main__":
    main()

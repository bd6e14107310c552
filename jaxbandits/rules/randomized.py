"""Sampling rules that say how likely each pull is, so that their weights can be learned."""

import jax.numpy as jnp
from jax import Array

from jaxbandits.numerics import random
from jaxbandits.rules.rule import SamplingRule, transition
from jaxbandits.rules.state import State


class RandomizedRule(SamplingRule):
    """A rule that draws each arm with the chance softmax(`logits`). Write that, and not `select`.

    It runs wherever a `SamplingRule` does, and `tune_rule` can learn hundreds of its weights.

    Example:
        @jb.pytree
        class Boltzmann(jb.tuning.RandomizedRule):
            greed: float = 1.0

            def logits(self, state):
                return self.greed * state.means - 3 * jnp.log1p(state.counts)

        jb.check_rule(Boltzmann(), bandit, pulls=10)
    """

    def logits(self, state: State) -> Array:
        """The log of each arm's chance, (K,), up to a constant. An arm at −inf is not pulled."""
        raise NotImplementedError(f"{self.name} must define logits(state)")

    @transition
    def select(self, state: State, key: Array) -> tuple[Array, State]:
        return drawn_arm(checked_logits(self, state), key), state


def checked_logits(rule: RandomizedRule, state: State) -> Array:
    logits = jnp.asarray(rule.logits(state), state.dtype)
    if logits.shape != (state.num_arms,):
        raise ValueError(
            f"{rule.name}.logits must give one number for each of the {state.num_arms} arms, "
            f"got shape {logits.shape}"
        )
    return logits


def drawn_arm(logits: Array, key: Array) -> Array:
    """By the Gumbel trick. It is −1 if a logit is NaN or +inf, or if all are −inf."""
    places = jnp.arange(len(logits), dtype=jnp.uint32)
    uniform = random.Stream.of(random.key_words(key)).uniform(places, logits.dtype)
    return random.argmax(logits - logits.max() - jnp.log(-jnp.log(uniform)), key)

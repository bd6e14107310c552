"""A store must tell users' rules and thresholds apart, and know them again in a new process."""

import functools
import sys
import types

import jax
import numpy as np
import optax
import pytest

import jaxbandits as jb
from jaxbandits.sweeps.identity.description import describe, differences

HEAD = "import functools, jax, optax, numpy as np, jax.numpy as jnp, jaxbandits as jb\n"
RULE = """
@jb.pytree
class Rule(jb.SamplingRule):
    {}
    def select(self, state, key):
        return {}, state
it = Rule()
"""


def described(source, module="script"):
    """As if the source were run as a script, which leaves its object in `it`."""
    script = types.ModuleType(module)
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, module, script)
        exec(HEAD + source, vars(script))
    return describe(script.it)


@pytest.mark.parametrize(
    ("template", "first", "second"),
    [
        ("it = lambda x: x + {}", "1", "2"),
        ("it = lambda x: x {} 2", "+", "*"),
        ("it = lambda x: jnp.{}(x)", "log", "exp"),
        ("C = {}\nit = lambda x: x + C", "1", "2"),
        ("C = np.arange(5000.0); C[2500] = {}\nit = lambda x: C[x]", "1", "2"),
        ("it = (lambda c: lambda x: x + c)({})", "1", "2"),
        ("it = lambda x, c={}: x + c", "1", "2"),
        ("it = lambda x, *, c={}: x + c", "1", "2"),
        ("it = lambda x: [y + {} for y in x]", "1", "2"),
        ("it = functools.partial(lambda x, c: x + c, c={})", "1", "2"),
        ("@jax.jit\ndef g(x): return x + {}\nit = lambda x: g(x)", "1", "2"),
        ("def it(x): return it(x - {})", "1", "2"),
        ("g = optax.linear_schedule(1, 0, {})\nit = lambda x: g(x)", "10", "20"),
        ("def f(x): return x\ng = {}(f)\nit = lambda x: g(x)", "jax.grad", "jax.vmap"),
        ("m = type(np)('settings'); m.C = {}\nit = lambda x: x + m.C", "1", "2"),
        ("class T:\n def __call__(s, x): return s.c\nit = T(); it.c = {}", "1", "2"),
        ("class T:\n c = {}\n def f(s, x): return s.c\nit = T().f", "1", "2"),
        ("class T:\n @property\n def c(s): return {}\nit = T()", "1", "2"),
        ("class B:\n def f(s): return {}\nclass T(B): pass\nit = T()", "1", "2"),
        (RULE.format("pass", "{}"), "0", "1"),
        (RULE.format("code: int = 0", "{}"), "0", "1"),
        (RULE.format("rate: float = {}", "0"), "0.1", "0.2"),
        (RULE.format("mode: str = jb.static(default={})", "0"), "'a'", "'b'"),
        ("it = jb.{}()", "KLLUCB", "LUCB"),
        ("it = jb.TrackAndStop({})", "'C'", "'D'"),
        ("it = jb.Strategy(jb.Uniform(), threshold=lambda *_: {})", "1", "2"),
    ],
)
def test_a_change_is_seen_and_a_rerun_is_not(template, first, second):
    original = described(template.format(first))
    assert described("\n# moved\n" + template.format(first), module="__other__") == original
    assert list(differences(original, described(template.format(second))))


def test_a_global_that_is_only_named_like_an_attribute_does_not_count():
    template = "pulls = {}\nit = lambda state: state.pulls"
    assert described(template.format(1)) == described(template.format(2))


def test_ways_to_write_one_thing_are_one_thing():
    assert describe(jb.UCB1(4)) == describe(jb.UCB1()) == describe(jb.UCB1(np.float32(4)))
    weights = [1, 2], np.array([1.0, 2.0]), jax.numpy.array([1, 2])
    assert all(
        describe(jb.FixedAllocation(x)) == describe(jb.FixedAllocation([1, 2])) for x in weights
    )
    assert describe(functools.partial(optax.sgd, 1)) != describe(functools.partial(optax.adam, 1))

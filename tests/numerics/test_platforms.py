import jax
import jax.numpy as jnp
import numpy as np

from jaxbandits.numerics.platforms import for_each_platform, on_cpu
from jaxbandits.numerics.programs import Program


def test_traced_code_is_chosen_by_the_device_that_it_is_lowered_for():
    inner = jax.jit(lambda x: jnp.sin(x) if on_cpu() else jnp.cos(x))
    traced = jax.jit(for_each_platform(inner)).trace(jnp.ones(3))
    for platform, kept, dropped in ("cpu", ".sine", ".cosine"), ("cuda", ".cosine", ".sine"):
        text = traced.lower(lowering_platforms=(platform,)).as_text()
        assert kept in text and dropped not in text


def test_a_concrete_call_is_traced_for_its_own_device_alone():
    seen = []
    Program(for_each_platform(lambda x: seen.append(on_cpu())))(np.ones(3))
    assert seen == [jax.default_backend() == "cpu"]

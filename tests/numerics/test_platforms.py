import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxbandits as jb
from jaxbandits.numerics.tracing.platforms import compiling_for, for_each_platform, on_cpu
from jaxbandits.numerics.tracing.programs import Program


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


@pytest.mark.slow
def test_the_code_for_a_gpu_makes_the_same_runs_on_any_device():
    def pulls(platform):
        given = jb.LeBAI(), jb.instances.hard(), jb.Best(0.2)
        with compiling_for(platform):
            runs = jax.jit(lambda key: jb.identify(key, *given, delta=0.1, runs=12, tile_width=8))
            return runs(jax.random.key(0)).pulls

    np.testing.assert_array_equal(pulls("gpu"), pulls("cpu"))

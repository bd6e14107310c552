"""How hard XLA works on the tests' programs. Most tests spend far longer compiling than running.

The suite compiles with the least effort, which takes a quarter of XLA's usual time, and gives code
that runs about four times slower. A test marked `as_users` gets what users get.

JAX has no public setting that can change these options within a process, so this wraps the function
that gathers them. They are part of the key of a program in the cache on disk.
"""

import contextlib
import functools

import jax
from jax._src import compiler

_LEAST_EFFORT = {
    "xla_backend_optimization_level": 0,
    "xla_cpu_use_fusion_emitters": False,
    "xla_cpu_parallel_codegen_split_count": 1,
    "xla_llvm_disable_expensive_passes": True,
}
_gather = compiler.get_compile_options


@functools.cache
def _is_known(option, value):
    try:
        jax.jit(lambda: 0, compiler_options={option: value})()
    except jax.errors.JaxRuntimeError as error:
        if "No such compile option" not in str(error):
            raise
        return False
    return True


def set_effort(*, as_users):
    """A change drops the programs that were made with the other effort."""
    if as_users == (compiler.get_compile_options is _gather) or jax.default_backend() != "cpu":
        return
    options = {name: value for name, value in _LEAST_EFFORT.items() if _is_known(name, value)}

    def gather(*arguments, env_options_overrides=None, **others):
        overrides = options | (env_options_overrides or {})
        return _gather(*arguments, env_options_overrides=overrides, **others)

    compiler.get_compile_options = _gather if as_users else gather
    jax.clear_caches()


@contextlib.contextmanager
def counted():
    """A list of the programs that any thread compiles, or fetches from the cache on disk."""
    names = []

    def note(event, seconds, **details):
        if event.endswith("backend_compile_duration"):
            names.append(details.get("fun_name"))

    jax.monitoring.register_event_duration_secs_listener(note)
    try:
        yield names
    finally:
        jax.monitoring.unregister_event_duration_listener(note)

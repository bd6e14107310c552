"""How hard XLA works on a test's programs. Most tests spend far longer compiling than running.

JAX has no public setting that can change these options within a process, so this wraps the function
that gathers them. They are part of the key of a program in the cache on disk.

"default" is what users get, for checks of last bits and of saved or published results. "light", for
any test not listed in `conftest.py`, compiles in about half the time and runs as fast. "least"
compiles in a quarter, and runs four times as long. The newest JAX saves less than 0.10 does.
"""

import contextlib
import functools

import jax
from jax._src import compiler

_PLAIN = {
    "xla_cpu_use_fusion_emitters": False,
    "xla_cpu_parallel_codegen_split_count": 1,
    "xla_llvm_disable_expensive_passes": True,
}
EFFORTS = {
    "default": {},  # what users get
    "light": _PLAIN | {"xla_backend_optimization_level": 1},  # runs as fast
    "least": _PLAIN | {"xla_backend_optimization_level": 0},  # runs about four times slower
}
_gather, _current = compiler.get_compile_options, "default"


@functools.cache
def _is_known(option, value):
    try:
        jax.jit(lambda: 0, compiler_options={option: value})()
    except jax.errors.JaxRuntimeError as error:
        if "No such compile option" not in str(error):
            raise
        return False
    return True


def use(effort):
    """Programs are compiled with this effort from now on, and those made with another dropped."""
    global _current
    if effort == _current or jax.default_backend() != "cpu":
        return
    compiler.get_compile_options = _gather
    options = {name: value for name, value in EFFORTS[effort].items() if _is_known(name, value)}

    def gather(*arguments, env_options_overrides=None, **others):
        overrides = options | (env_options_overrides or {})
        return _gather(*arguments, env_options_overrides=overrides, **others)

    if options:
        compiler.get_compile_options = gather
    _current = effort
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

"""Times a GPU beside one core and beside plain `vmap`, and checks its results against the CPU's.

    python benchmarks/gpu.py [--smoke] [--tile-width N]

Each program has a new process. As many as there are cores compile at once, and are then timed in
turn. `--smoke` runs tiny sizes on whatever device there is: it checks this script, and measures
nothing.
"""

import argparse
import contextlib
import functools
import multiprocessing
import os
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any, NamedTuple

os.environ |= {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", "JAX_ENABLE_COMPILATION_CACHE": "false"}

import jax
import numpy as np
import rule_cases
from measure import machine, print_header, print_row
from rule_cases import FOUR, GOAL, HARD, TEN, on_the_sphere

import jaxbandits as jb

# Each has a rule, a bandit, a goal, and the runs that keep a card busy.
SIMULATIONS = {
    "LεBAI, d = 2, K = 4": (jb.LeBAI(), HARD, GOAL, 4_000_000),
    "LεBAI, d = 10, K = 50": (jb.LeBAI(), on_the_sphere(50, 10), GOAL, 200_000),
    "TopTwo, K = 4": (jb.TopTwo(), FOUR, jb.Best(0.05), 1_000_000),
    "KL-UCB, K = 10": (jb.KLUCB(), TEN, None, 1_000_000),
    "Thompson, K = 10": (jb.Thompson(), TEN, None, 1_000_000),
}
# Arms, dimension, and the instances of a card's stack.
SOLVERS = {"T_ε, d = 5, K = 20": (20, 5, 16_384), "T_ε, d = 10, K = 50": (50, 10, 1024)}
# Calls of these many runs show where the card overtakes a core. Each group has a process.
FEW_RUNS = (100, 250), (500, 1000, 2000, 4000)
HORIZON = 2000

# A job returns the work that it did, in pulls or solves, and a result to compare.
Job = Callable[[], tuple[int, Any]]


class Timing(NamedTuple):
    seconds: float
    work: int
    result: Any
    compile_seconds: float

    @property
    def rate(self) -> float:
        return self.work / self.seconds


def ours(name: str, width: int | None, runs: int) -> Job:
    rule, bandit, goal, _ = SIMULATIONS[name]
    key, sizes = jax.random.key(0), {"runs": runs, "tile_width": width}

    def job() -> tuple[int, Any]:
        if goal is None:
            curves = jb.minimize_regret(
                key, rule, bandit, horizon=HORIZON, times=[HORIZON], **sizes
            )
            return runs * HORIZON, np.array(np.asarray(curves.regret)[:4000, -1])
        times = np.asarray(jb.identify(key, rule, bandit, goal, delta=0.01, **sizes).stopping_time)
        return int(times.sum(dtype=np.int64)), np.array(times[:4000])

    return job


def plain(name: str, runs: int) -> Job:
    rule, bandit, goal, _ = SIMULATIONS[name]
    return rule_cases.plain_vmap(
        rule if goal is None else jb.Strategy(rule), bandit, goal, 200, runs
    )


def solving(name: str, with_gradient: bool, count: int) -> Job:
    jax.config.update("jax_enable_x64", True)
    num_arms, dimension, _ = SOLVERS[name]
    arms, theta = (
        jax.device_put(np.random.default_rng(seed).normal(size=(count, *shape)))
        for seed, shape in enumerate([(num_arms, dimension), (dimension,)])
    )

    def times(theta: jax.Array, arms: jax.Array) -> Any:
        found = jb.characteristic_time(jb.LinearBandit(arms, theta), jb.Best(0.1))
        return found.sum(), found

    program = jax.jit(jax.grad(times, has_aux=True) if with_gradient else times)
    return lambda: (count, np.asarray(jax.block_until_ready(program(theta, arms))[1])[:500])


class Program(NamedTuple):
    make: Callable[[int], Job]
    sizes: tuple[int, ...]
    on_cpu: bool = False


_prepared: dict[str, Any] = {}


def prepare(program: Program, core: int) -> None:
    if program.on_cpu:
        jax.config.update("jax_platforms", "cpu")
        os.sched_setaffinity(0, {core})
    jobs = {size: program.make(size) for size in program.sizes}
    start = time.perf_counter()
    jobs[program.sizes[0]]()
    _prepared.update(jobs=jobs, first=time.perf_counter() - start)
    if program.on_cpu:
        jobs[500]()  # the first size that gets a full tile


def measure() -> dict[int, Timing]:
    """The better of two calls for each size, until they take over half a second."""
    found: dict[int, Timing] = {}
    for size, job in _prepared["jobs"].items():
        seconds = []
        for _ in range(2):
            start = time.perf_counter()
            work, result = job()
            seconds.append(time.perf_counter() - start)
        found[size] = Timing(min(seconds), work, result, _prepared["first"] - min(seconds))
        if min(seconds) > 0.5 and jax.default_backend() == "cpu":
            break
    return found


def time_all(programs: dict[Any, Program]) -> dict[Any, dict[int, Timing]]:
    cores, waiting, found = sorted(os.sched_getaffinity(0)), list(programs), {}
    while waiting:
        names, waiting = waiting[: len(cores)], waiting[len(cores) :]
        with contextlib.ExitStack() as stack:
            spawn = multiprocessing.get_context("spawn")
            pools = {name: stack.enter_context(ProcessPoolExecutor(1, spawn)) for name in names}
            compiling = [
                pools[x].submit(prepare, programs[x], i) for x, i in zip(names, cores, strict=False)
            ]
            for future in compiling:
                future.result()
            for name, pool in pools.items():
                found[name] = pool.submit(measure).result()
                for size, (seconds, work, _, wait) in found[name].items():
                    print(*name, size, f"{seconds:.3g} s, {work=}, {wait=:.0f} s", file=sys.stderr)
    return found


def programs_to_time(smoke: bool, width: int | None) -> dict[Any, Program]:
    programs = {}
    for name, (*_, many) in list(SIMULATIONS.items())[:: 4 if smoke else 1]:
        many, simulate = 200 if smoke else many, functools.partial(ours, name)
        programs[name, "card"] = Program(functools.partial(simulate, width), (many,))
        programs[name, "plain"] = Program(functools.partial(plain, name), (many // 4,))
        programs[name, "core"] = Program(
            functools.partial(simulate, None), (*sum(FEW_RUNS, ()), 20_000), True
        )
        for group in FEW_RUNS[: 1 if smoke else None]:
            programs[name, group] = Program(functools.partial(simulate, None), group)
    for name, (*_, count) in list(SOLVERS.items())[: 1 if smoke else None]:
        for kind, with_gradient in ("card", False), ("gradient", True), ("core", False):
            sizes = (500 if smoke or kind == "core" else count,)
            solve = functools.partial(solving, name, with_gradient)
            programs[name, kind] = Program(solve, sizes, kind == "core")
    return programs


def require_agreement(name: str, card: Timing, core: Timing) -> None:
    """The same keys give the same rewards on both, but rounding parts some runs."""
    count = min(len(card.result), len(core.result))
    here, there = (np.asarray(x.result[:count], float) for x in (card, core))
    agrees = np.isclose(here, there, 1e-5).all()
    if name in SIMULATIONS:
        agrees |= abs((here - there).mean()) <= 4 * (here - there).std() / count**0.5
    if not agrees:
        raise SystemExit(f"{name} differs from the CPU's, so no time would mean anything.")


def ahead_from(card: dict[int, Timing], core: dict[int, Timing]) -> str:
    """The fewest runs from which the card wins. A core's longest calls are taken in proportion."""
    most, found = max(core), f"over {max(card):,}"
    for runs in sorted(card, reverse=True):
        if card[runs].seconds > core[min(runs, most)].seconds * max(runs / most, 1):
            break
        found = f"{runs:,}"
    return found


def print_tables(found: dict[Any, dict[int, Timing]]) -> None:
    def largest(name: str, *kinds: str) -> list[Timing]:
        return [found[name, kind][max(found[name, kind])] for kind in kinds]

    columns = "Million pulls a second", "Times one core", "Times plain `vmap`", "Ahead from, runs"
    print_header("Rule", "Runs", *columns, "Compile, s")
    for name in (name for name in SIMULATIONS if (name, "card") in found):
        card, core, baseline = largest(name, "card", "core", "plain")
        require_agreement(name, card, core)
        few = {n: x for group in FEW_RUNS for n, x in found.get((name, group), {}).items()}
        ratios = f"{card.rate / core.rate:.0f}", f"{card.rate / baseline.rate:.1f}"
        rest = ahead_from(few, found[name, "core"]), f"{card.compile_seconds:.0f}"
        print_row(name, f"{max(found[name, 'card']):,}", f"{card.rate / 1e6:,.0f}", *ratios, *rest)
    columns = "Solves a second", "Times one core", "Gradients a second"
    print_header("Work", "Instances", *columns, "Compile, s")
    for name in (name for name in SOLVERS if (name, "card") in found):
        card, core, gradient = largest(name, "card", "core", "gradient")
        require_agreement(name, card, core)
        rates = f"{card.rate:,.0f}", f"{card.rate / core.rate:.0f}", f"{gradient.rate:,.0f}"
        print_row(name, f"{card.work:,}", *rates, f"{card.compile_seconds:.0f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--smoke", action="store_true")
    parser.add_argument(
        "--tile-width", type=int, help="for the largest calls, to tune another card"
    )
    arguments = parser.parse_args()
    if jax.default_backend() != "gpu" and not arguments.smoke:
        raise SystemExit("JAX finds no GPU. Install jaxbandits[cuda], or give --smoke.")
    print(f"{jax.devices()[0].device_kind}; host: {machine()}")
    print_tables(time_all(programs_to_time(arguments.smoke, arguments.tile_width)))


if __name__ == "__main__":
    main()

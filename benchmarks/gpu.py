"""Checks a GPU against the CPU, and times it over tile widths, block lengths and allocations.

    python benchmarks/gpu.py [--smoke]

`--smoke` runs tiny sizes on whatever device there is. It checks this script, and measures nothing.
It needs only the package's own dependencies, and prints tables for docs/performance.md.
"""

import argparse
import json
import os
import subprocess
import sys
from collections.abc import Callable
from typing import Any

from measure import machine, pin_to_one_core, print_header, print_row, time_side_by_side

if "--one-core" in sys.argv:
    pin_to_one_core()

import jax
import numpy as np

import jaxbandits as jb
from jaxbandits.simulation import play
from jaxbandits.simulation.engine import tile_width_for

KEY = jax.random.key(0)
HARD, TEN = jb.instances.hard(), jb.instances.ten_bernoulli()
WIDTHS = (2**13, 2**15, 2**17, 2**19)
BLOCK_LENGTHS = (64, 128)  # multiples of 32, the period of the rules' refreshes


def lebai(width: int, smoke: bool) -> int:
    goal, threshold = jb.Best(0.05, kind="multiplicative"), jb.thresholds.LogLog(2, 4, 2)
    sizes = {"runs": width * (1 if smoke else 32), "tile_width": width}
    runs = jb.identify(KEY, jb.LeBAI(), HARD, goal, delta=0.01, threshold=threshold, **sizes)
    return int(np.asarray(runs.stopping_time).sum(dtype=np.int64))


def klucb(width: int, smoke: bool) -> int:
    horizon = 64 if smoke else 20_000
    curves = jb.minimize_regret(KEY, jb.KLUCB(), TEN, horizon=horizon, runs=width, tile_width=width)
    jax.block_until_ready(curves)
    return horizon * width


# Each makes some tiles of runs, and returns how many pulls that took.
SIMULATIONS = {"LεBAI": (lebai, HARD), "KL-UCB": (klucb, TEN)}


def per_second(call: Callable[[], int]) -> float:
    timing = time_side_by_side({"": call}, repeats=2)[""]
    return timing.result / timing.seconds


def pull_rate(name: str, width: int | None, smoke: bool) -> float:
    simulate, bandit = SIMULATIONS[name]
    return per_second(
        lambda: simulate(tile_width_for(bandit.problem, width, jax.default_backend()), smoke)
    )


def on_one_core(smoke: bool) -> dict[str, float]:
    command = [sys.executable, __file__, "--one-core", *(["--smoke"] if smoke else [])]
    return json.loads(subprocess.check_output(command, env=os.environ | {"JAX_PLATFORMS": "cpu"}))


def simulations(smoke: bool) -> None:
    baseline, usual = on_one_core(smoke), play.BLOCK_LENGTH
    print_header("Rule", "Tile width", "Block length", "Pulls a second", "Times one core")

    def measure(name: str, width: int, length: int) -> float:
        play.BLOCK_LENGTH = length
        jax.clear_caches()
        rate = pull_rate(name, width, smoke)
        print_row(name, f"{width:,}", length, f"{rate:.3g}", f"{rate / baseline[name]:.1f}")
        return rate

    for name, (_, bandit) in SIMULATIONS.items():
        default = tile_width_for(bandit.problem, None, jax.default_backend())
        print_row(name, "one CPU core", usual, f"{baseline[name]:.3g}", 1)
        widths = dict.fromkeys([default, *(() if smoke else WIDTHS)])  # the default comes first
        best = max(widths, key=lambda width: measure(name, width, usual))
        for length in BLOCK_LENGTHS[: 1 if smoke else None]:
            measure(name, best, length)
    play.BLOCK_LENGTH = usual


def allocations(count: int, num_arms: int, dimension: int) -> None:
    many = jb.instances.random_linear(KEY, instances=count, num_arms=num_arms, dimension=dimension)

    def solve(theta: jax.Array) -> Any:
        return jb.optimal_allocation(jb.LinearBandit(many.arms, theta), jb.Best(0.1))

    value, slope = jax.jit(solve), jax.jit(jax.grad(lambda theta: solve(theta).time.sum()))
    timings = time_side_by_side(
        {
            "value": lambda: jax.block_until_ready(value(many.theta)),
            "gradient": lambda: jax.block_until_ready(slope(many.theta)),
        }
    )
    costs = (f"{timing.seconds / count * 1e6:.1f}" for timing in timings.values())
    converged = f"{timings['value'].result.converged.mean():.1%}"
    print_row(many.theta.dtype, dimension, num_arms, f"{count:,}", *costs, converged)


def require_agreement(smoke: bool) -> None:
    """The same keys give the same rewards on both, but rounding parts some runs."""
    runs, goal = 64 if smoke else 4096, jb.Best(0.05, kind="multiplicative")
    many = jax.device_get(jb.instances.random_linear(KEY, instances=4, num_arms=3, dimension=2))
    checks = {
        "LεBAI's stopping time": lambda key: (
            jb.identify(key, jb.LeBAI(), HARD, goal, delta=0.01, runs=runs).stopping_time
        ),
        "KL-UCB's regret": lambda key: jb.minimize_regret(
            key, jb.KLUCB(), TEN, horizon=500, runs=runs
        ).regret[:, -1],
        "T": lambda _: jb.characteristic_time(many, jb.Best(0.1)),
    }
    print_header("Check", "Mean here", "Mean on the CPU", "Equal to 0.1%", "Agrees")
    for name, compute in checks.items():
        here = np.asarray(compute(KEY), float)
        with jax.default_device(jax.devices("cpu")[0]):
            there = np.asarray(compute(jax.random.key(0)), float)
        same, error = np.isclose(here, there, 1e-3), (here - there).std() / len(here) ** 0.5
        agrees = same.all() if name == "T" else abs((here - there).mean()) <= 4 * error
        print_row(name, f"{here.mean():.5g}", f"{there.mean():.5g}", f"{same.mean():.1%}", agrees)
        if not agrees:
            raise SystemExit(f"{name} differs from the CPU's, so no time would mean anything.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--smoke", action="store_true")
    parser.add_argument("--one-core", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    smoke = arguments.smoke
    if arguments.one_core:
        print(json.dumps({name: pull_rate(name, None, smoke) for name in SIMULATIONS}))
        return
    if jax.default_backend() != "gpu" and not smoke:
        raise SystemExit("JAX finds no GPU. Install jaxbandits[cuda], or give --smoke.")
    print(f"{jax.devices()[0].device_kind}; host: {machine()}")
    require_agreement(smoke)
    simulations(smoke)
    print_header("Precision", "d", "K", "Instances", "Solve, µs", "Gradient, µs", "Converged")
    for double in (False,) if smoke else (False, True):
        for sizes in [(4, 3, 2)] if smoke else [(65_536, 4, 2), (16_384, 20, 5)]:
            with jax.enable_x64(double):
                allocations(*sizes)


if __name__ == "__main__":
    main()

"""Compiles the main programs for an H100, with no GPU, and holds each to a budget.

    pip install -r benchmarks/gpu_budget.txt . && python benchmarks/gpu_budget.py

It times nothing. A kernel is one launch. A wait is a branch or a loop's test that the host must
read from the card. Simulations are counted for one step, and solvers for one pass through all
their code.
"""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.experimental import topologies
from measure import print_header, print_row
from rule_cases import FOUR, GOAL, HARD, TEN, on_the_sphere

import jaxbandits as jb
from jaxbandits.simulation.play import BLOCK_LENGTH

H100 = """
gpu_device_info {
  threads_per_block_limit: 1024 threads_per_warp: 32 shared_memory_per_block: 49152
  shared_memory_per_block_optin: 232448 shared_memory_per_core: 233472 threads_per_core_limit: 2048
  core_count: 132 fpus_per_core: 128 block_dim_limit_x: 2147483647 block_dim_limit_y: 65535
  block_dim_limit_z: 65535 memory_bandwidth: 3352320000000 l2_cache_size: 52428800
  clock_rate_ghz: 1.98 device_memory_size: 84978434048 registers_per_core_limit: 65536
  registers_per_block_limit: 65536 cuda_compute_capability { major: 9 }
}
platform_name: "CUDA" dnn_version_info { major: 9 minor: 10 }
device_description_str: "NVIDIA H100 80GB HBM3"
"""
RUNS = 32_768


class Cost(NamedTuple):
    kernels: float
    waits: float


def compiled_for_h100(function: Callable[[Any], Any], argument: Any) -> str:
    topology = topologies.get_topology_desc("h100", "cuda", target_config=H100, topology="1x1x1")
    sharding = jax.sharding.SingleDeviceSharding(topology.devices[0])
    placed = jax.ShapeDtypeStruct(argument.shape, argument.dtype, sharding=sharding)
    return jax.jit(function).lower(placed).compile().as_text()


def cost_of(text: str, *, each_step: bool) -> Cost:
    """Reads optimised HLO. A loop of unknown length counts once, and every branch as taken."""
    parts = dict(re.findall(r"^(?:ENTRY )?%?([\w.\-]+) \([^\n]*\{\n(.*?)^\}", text, re.M | re.S))

    def trips(line: str) -> int:
        known = re.search(r'known_trip_count":\{"n":"(\d+)"', line)
        return int(known[1]) if known else 0

    def line_cost(line: str) -> np.ndarray:
        if re.search(r" (fusion|custom-call|sort|copy)\(", line):
            return np.array([1, 0])
        if not re.search(r" (while|conditional|call)\(", line):
            return np.zeros(2)
        inside = sum(part_cost(x) for x in re.findall(r"%([\w.\-]+)", line) if x in parts)
        if " call(" in line or trips(line):
            # The host counts the trips itself, so the loop's test is never launched.
            return max(trips(line), 1) * (inside - [bool(trips(line)), 0])
        return inside + np.array([0, 1])

    def part_cost(name: str) -> np.ndarray:
        return sum(map(line_cost, parts[name].splitlines()), np.zeros(2))

    if not each_step:
        return Cost(*part_cost(re.findall(r"^ENTRY %?([\w.\-]+)", text, re.M)[0]))
    # The loop that plays a block is the costliest of those with a known length.
    loops = [line for line in text.splitlines() if " while(" in line and trips(line)]
    return Cost(*max(map(line_cost, loops), key=lambda cost: cost[0]) / BLOCK_LENGTH)


def identifying(rule: Any, bandit: Any, goal: Any, threshold: Any = None) -> Callable[[Any], Any]:
    return lambda key: jb.identify(
        key, rule, bandit, goal, delta=0.01, runs=RUNS, threshold=threshold
    )


def minimizing(rule: Any) -> Callable[[Any], Any]:
    return lambda key: jb.minimize_regret(key, rule, TEN, horizon=5000, runs=RUNS)


def summed_times(thetas: Any) -> Any:
    arms = np.broadcast_to(on_the_sphere(20, 5).arms, (len(thetas), 20, 5))
    return jb.characteristic_time(jb.LinearBandit(arms, thetas), jb.Best(0.1)).sum()


SIMULATIONS = {
    "LεBAI, d = 2, K = 4": (identifying(jb.LeBAI(), HARD, GOAL), Cost(18.75, 0)),
    "LεBAI, d = 10, K = 50, `Mixture`": (
        identifying(jb.LeBAI(), on_the_sphere(50, 10), GOAL, jb.thresholds.Mixture()),
        Cost(68, 1),
    ),
    "TopTwo, four arms": (identifying(jb.TopTwo(), FOUR, jb.Best(0.05)), Cost(9.75, 0)),
    "KL-UCB": (minimizing(jb.KLUCB()), Cost(3, 0)),
    "Thompson": (minimizing(jb.Thompson()), Cost(12, 1)),
}
SOLVERS = {
    "T_ε, d = 5, K = 20": (summed_times, Cost(94, 2)),
    "Its gradient": (jax.grad(summed_times), Cost(115, 2)),
}


def main() -> None:
    jax.config.update("jax_platforms", "cpu")
    key, thetas, over = jax.random.PRNGKey(0), np.zeros((1024, 5), np.float32), []
    print_header("Program", "Kernels", "Waits", "Budget")
    for name, (function, budget) in (SIMULATIONS | SOLVERS).items():
        each_step = name in SIMULATIONS
        text = compiled_for_h100(function, key if each_step else thetas)
        cost = cost_of(text, each_step=each_step)
        print_row(name, f"{cost.kernels:g}", f"{cost.waits:g}", "{}; {}".format(*budget))
        if not 0 < cost.kernels <= budget.kernels or cost.waits > budget.waits:
            over.append(name)
    if over:
        raise SystemExit(f"Outside the budget: {'; '.join(over)}")


if __name__ == "__main__":
    main()

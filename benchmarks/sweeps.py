"""What a stored sweep of LεBAI costs in time and memory, and what more cores give. Linux only.

    python benchmarks/sweeps.py [RUNS | many | cores]

It makes RUNS runs (default 100,000) and ten times as many, in a process on one core and in another
on all of them. The two take turns, and the figures are medians. Times leave out compiling.

`many` sweeps 1,000 instances × 8 runs on one core, beside `identify` on the stack. `cores` makes
large direct calls on one core and on all.
"""

import contextlib
import hashlib
import multiprocessing
import os
import statistics
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import psutil
from measure import machine, peak_bytes, pin_to_one_core, print_header, print_row

REPEATS = 3


def measured(call: Callable[[], Any]) -> dict[str, float]:
    """Seconds on the clock and on the CPU, and the most memory held beyond the result."""
    process, ended = psutil.Process(), threading.Event()
    sizes = [process.memory_info().rss]

    def watch() -> None:
        while not ended.wait(0.02):
            sizes.append(process.memory_info().rss)

    watcher = threading.Thread(target=watch)
    watcher.start()
    clock, cpu = time.perf_counter(), time.process_time()
    result = call()
    times = {"seconds": time.perf_counter() - clock, "cpu": time.process_time() - cpu}
    ended.set()
    watcher.join()
    kept = getattr(result, "nbytes", 0)
    return times | {"results": kept, "working": max(sizes) - kept, "peak": peak_bytes()}


def part(call: str, runs: int, max_pulls: int = 1_000_000) -> dict[str, float]:
    import jax  # only now, after the process has been pinned

    import jaxbandits as jb

    key, bandit = jax.random.key(0), jb.instances.hard()
    options = {"delta": 0.01, "threshold": jb.thresholds.LogLog(2, 4, 2), "max_pulls": max_pulls}
    options |= {"goal": jb.Best(0.05, kind="multiplicative"), "runs": runs}

    def sweep() -> Any:
        with tempfile.TemporaryDirectory() as store:
            rules = {"LeBAI": jb.LeBAI()}
            return jb.sweep(key, rules, bandit, store=store, progress=False, **options)

    def identify() -> Any:
        return jax.block_until_ready(jb.identify(key, jb.LeBAI(), bandit, **options))

    return measured({"sweep": sweep, "identify": identify}[call])


def many_instances(name: str, call: str) -> float:
    import jax

    import jaxbandits as jb

    key, random = jax.random.key(0), jb.instances
    rule, epsilon, generate, sizes = {
        "LεBAI, d = 2, K = 4": (jb.LeBAI(), 0.1, random.random_linear, {"dimension": 2}),
        "LεBAI, d = 5, K = 20": (jb.LeBAI(), 0.2, random.random_linear, {"dimension": 5}),
        "TopTwo, K = 10": (jb.TopTwo(), 0.1, random.random_bernoulli, {}),
    }[name]
    stack = generate(key, instances=1000, num_arms=int(name.split()[-1]), **sizes)
    stack = jax.block_until_ready(stack)
    options = {"goal": jb.Best(epsilon), "delta": 0.01, "threshold": jb.thresholds.LogLog()}
    with tempfile.TemporaryDirectory() as folder:
        start, store = time.perf_counter(), folder if call == "stored" else None
        if call == "identify":
            jb.identify(key, rule, stack, runs=8, **options)
        else:
            jb.sweep(key, {"rule": rule}, stack, runs=8, store=store, progress=False, **options)
        return time.perf_counter() - start


def direct(call: str) -> tuple[float, str]:
    """The seconds, and a digest of the results."""
    import jax

    import jaxbandits as jb

    key, start = jax.random.key(0), time.perf_counter()
    if call == "identify":
        given = jb.LeBAI(), jb.instances.hard(), jb.Best(0.05, kind="multiplicative")
        result = jb.identify(
            key, *given, delta=0.01, runs=100_000, threshold=jb.thresholds.Mixture()
        )
    else:
        given = jb.KLUCB(), jb.instances.ten_bernoulli()
        result = jb.minimize_regret(key, *given, horizon=2000, runs=20_000)
    seconds = time.perf_counter() - start
    content = b"".join(leaf.tobytes() for leaf in jax.device_get(jax.tree.leaves(result)))
    return seconds, hashlib.sha256(content).hexdigest()


@contextlib.contextmanager
def processes() -> Iterator[Callable[..., Any]]:
    """Calls a function in a process on "one" core or on "all". Both end of their own accord."""
    context = multiprocessing.get_context("spawn")
    with (
        ProcessPoolExecutor(1, context, pin_to_one_core) as one,
        ProcessPoolExecutor(1, context) as every,
    ):
        yield lambda cores, *call: (one if cores == "one" else every).submit(*call).result()


def print_ratio(name: str, ratios: list[float], *more: Any) -> None:
    spread = f"{min(ratios):.2f} to {max(ratios):.2f}"
    print_row(name, f"{statistics.median(ratios):.2f}", spread, *more)


def many() -> None:
    print_header("Time over `identify` on the stack", "Median", "Range", "`identify`, seconds")
    calls = "identify", "sweep", "stored"
    with processes() as run:
        for name in "LεBAI, d = 2, K = 4", "LεBAI, d = 5, K = 20", "TopTwo, K = 10":
            turns = range(1 + REPEATS)  # the first compiles
            _, *rounds = ({x: run("one", many_instances, name, x) for x in calls} for _ in turns)
            bare = f"{statistics.median(turn['identify'] for turn in rounds):.2f}"
            for call in calls[1:]:
                print_ratio(f"{name}: {call}", [x[call] / x["identify"] for x in rounds], bare)


def cores() -> None:
    print_header("Throughput of all cores over one", "Median", "Range", "Identical")
    with processes() as run:
        for call in "identify", "minimize_regret":
            _, *rounds = (
                [run(x, direct, call) for x in ("one", "all")] for _ in range(1 + REPEATS)
            )
            same = len({digest for pair in rounds for _, digest in pair}) == 1
            print_ratio(f"`{call}`", [one[0] / every[0] for one, every in rounds], same)


def main(runs: int) -> None:
    bare = "identify", "one", runs
    alone, small, long, large = (
        ("sweep", cores, count) for count in (runs, 10 * runs) for cores in ("one", "all")
    )
    with processes() as run:

        def measure(call: str, cores: str, *sizes: int) -> dict[str, float]:
            return run(cores, part, call, *sizes)

        for case in bare, alone, small:
            measure(*case, 1)  # compiles
        cases = bare, alone, small, long, large
        rounds = [{case: measure(*case) for case in cases} for _ in range(REPEATS)]

    print_header("Call", "Cores", "Runs", "Seconds", "CPU seconds", "Results, MB", "Other, MB")
    for case in cases:
        row = {x: statistics.median(turn[case][x] for turn in rounds) for x in rounds[0][case]}
        times = (f"{row[name]:.1f}" for name in ("seconds", "cpu"))
        sizes = (
            f"{row[name] / 1e6:.0f}" if case != bare else "" for name in ("results", "working")
        )
        print_row(f"`{case[0]}`", case[1], f"{case[2]:,}", *times, *sizes)
    print_header("Ratio", "Median", "Range")
    for name, top, bottom, field in (
        ("Time of a stored sweep, over `identify`", alone, bare, "seconds"),
        (f"Throughput of all cores over one, {runs:,} runs", alone, small, "seconds"),
        (f"Throughput of all cores over one, {10 * runs:,} runs", long, large, "seconds"),
        ("Time for ten times the runs", large, small, "seconds"),
        ("Other memory for ten times the runs", large, small, "working"),
    ):
        print_ratio(name, [turn[top][field] / turn[bottom][field] for turn in rounds])
    print(f"\nPeak memory on all cores, with compiling: {rounds[-1][large]['peak'] / 1e9:.2f} GB")


if __name__ == "__main__":
    os.environ.update(JAX_PLATFORMS="cpu", JAX_ENABLE_COMPILATION_CACHE="false")
    choice = sys.argv[1] if len(sys.argv) > 1 else "100000"
    print(machine())
    {"many": many, "cores": cores}.get(choice, lambda: main(int(choice)))()

"""Measures tables of scores: the scores needed, the error at a budget, and time and memory.

    python benchmarks/tables.py [scores] [budget] [growth] [--runs 1000]

It takes one core, and prints the figures of docs/goals-and-models.md. Times are CPU times.
"""

import argparse
import time
from typing import Any

import jax
import numpy as np
from measure import machine, peak_bytes, pin_to_one_core, print_header, print_row
from scipy import stats

import jaxbandits as jb

GOAL, DELTA, BUDGET = jb.Best(0.01), 0.05, 8000


def table(arms: int = 30, items: int = 2000) -> np.ndarray:
    """Right or wrong, with a correlation of 0.7 behind the arms' scores on an item."""
    rng = np.random.default_rng(0)
    hardness = 0.7**0.5 * rng.normal(size=items) + 0.3**0.5 * rng.normal(size=(arms, items))
    return hardness < stats.norm.ppf(np.linspace(0.85, 0.55, arms))[:, None]


def identify(bandit: Any, runs: int, **options: Any) -> Any:
    key = jax.random.key(0)
    return jb.identify(key, jb.TopTwo(), bandit, GOAL, delta=DELTA, runs=runs, **options)


def mean(numbers: Any, digits: int = 0) -> str:
    numbers = np.asarray(numbers, float)
    return f"{numbers.mean():,.{digits}f} ± {stats.sem(numbers, None):,.{digits}f}"


def scores(runs: int) -> None:
    print_header("Arms", "Mean scores", "Errors")
    for name, bandit in {
        "Independent, of the same means": jb.Bandit(jb.Bernoulli(), table().mean(1)),
        "A table, with replacement": jb.TableBandit(table(), replace=True),
        "A table": jb.TableBandit(table()),
    }.items():
        found = identify(bandit, runs)
        print_row(name, mean(found.stopping_time), str((~found.correct).sum()))


def budget(runs: int) -> None:
    def errors(seed: int, scores: np.ndarray, runs: int) -> Any:
        asked = jax.random.key(seed), jb.SuccessiveRejects(), jb.TableBandit(scores), GOAL
        return 100 * ~jb.explore(*asked, budget=BUDGET, times=[BUDGET], runs=runs).correct

    # Each run has a table with its rows shuffled apart, so that every arm has its own order.
    rng, copies = np.random.default_rng(1), np.stack([table()] * 50)
    apart = [errors(seed, rng.permuted(copies, axis=2), 1) for seed in range(-(-runs // 50))]
    print_header(f"SuccessiveRejects with {BUDGET:,} scores", "Errors, %")
    print_row("One shared order", mean(errors(0, table(), runs), 1))
    print_row("An order for each arm", mean(apart, 1))


def growth(runs: int) -> None:
    print_header("Table", "Mean scores", "Seconds", "Over the first", "µs a score", "Peak GB")
    seconds = []
    for items in 1000, 10_000:
        bandit = jb.TableBandit(table(100, items))
        identify(bandit, 2, max_pulls=1)  # which compiles
        start = time.process_time()
        pulls = np.asarray(identify(bandit, runs).stopping_time)
        seconds.append(time.process_time() - start)
        figures = seconds[-1], seconds[-1] / seconds[0], 1e6 * seconds[-1] / pulls.sum()
        shown = (f"{x:,.1f}" for x in figures)
        print_row(f"100 × {items:,}", mean(pulls), *shown, f"{peak_bytes() / 1e9:.2f}")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (scores, budget, growth)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=", ".join(parts))
    parser.add_argument("--runs", type=int, default=1000)
    given = parser.parse_args()
    pin_to_one_core()
    print(machine())
    for name in given.parts or parts:
        parts[name](given.runs)

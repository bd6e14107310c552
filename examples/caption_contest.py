"""How many votes does it take to find a caption within ε of the funniest?

    python examples/caption_contest.py [counts.csv] [--epsilon 0.1]

The file has the columns arm, trials and successes, and its rates are treated as the true means.
Real votes can be had from the New Yorker Caption Contest ratings of the NEXT project
(nextml/caption-contest-data-api, CC BY 4.0). Without a file, a small made-up table is used.
"""

import argparse

import jax
import numpy as np

import jaxbandits as jb
from jaxbandits.cli.reading.counts import read_counts
from jaxbandits.cli.reading.source import Source

MADE_UP_RATES = np.array([0.45, 0.38, 0.33, 0.3, 0.26, 0.24, 0.2, 0.18, 0.15, 0.12, 0.1, 0.05])
RULES = {
    "KL-LUCB": jb.KLLUCB(),
    # With many captions, tracking each pair and searching for the furthest answer both cost K².
    "top-two": jb.Strategy(jb.TopTwo(tracking=False), recommend="greedy"),
    "uniform": jb.Strategy(jb.Uniform(), recommend="greedy"),
}


def read_rates(path: str | None) -> np.ndarray:
    if path is None:
        print("No file was given, so these rates are MADE UP.")
        return MADE_UP_RATES
    counts = read_counts(Source(path), jb.Bernoulli())
    voted = counts.trials > 0
    if not voted.any():
        raise ValueError("no caption has any votes")
    print(f"The file holds {counts.trials.sum():,} votes. Captions with none are left out.")
    return counts.totals[voted] / counts.trials[voted]


def compare(rates: np.ndarray, arguments: argparse.Namespace) -> None:
    bandit, goal = jb.Bandit(jb.Bernoulli(), rates), jb.Best(arguments.epsilon)
    # Each vote costs a pass over the captions, so a large contest gets few runs.
    count = arguments.runs or int(np.clip(1200 // len(rates), 1, 64))
    print(
        f"{len(rates):,} captions, the best at {rates.max():.3f}; epsilon = {arguments.epsilon:g}, "
        f"delta = {arguments.delta:g}, runs of each rule: {count}\n"
    )
    print(f"{'rule':8} {'median votes':>15} {'wrong':>6} {'cut off':>8}")
    for name, rule in RULES.items():
        runs = jb.identify(
            jax.random.key(0),
            rule,
            bandit,
            goal,
            delta=arguments.delta,
            runs=count,
            max_pulls=arguments.max_votes,
            tile_width=count if len(rates) < 50 else 1,
        )
        stopped, correct = np.asarray(runs.stopped), np.asarray(runs.correct)
        median = np.median(np.where(stopped, runs.stopping_time, np.inf))
        votes = f"{median:,.0f}" if np.isfinite(median) else f"over {arguments.max_votes:,}"
        print(f"{name:8} {votes:>15} {sum(stopped & ~correct):6} {sum(~stopped):8}", flush=True)
    print(
        "\nKL-LUCB stops by its intervals and the others by e-values, all with proven thresholds."
    )


parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("counts", nargs="?", help="a table of votes (default: a made-up one)")
parser.add_argument("--epsilon", type=float, default=0.1)
parser.add_argument("--delta", type=float, default=0.05)
parser.add_argument("--runs", type=int, help="of each rule (default: fewer for more captions)")
parser.add_argument("--max-votes", type=int, default=1_000_000, help="where a run is cut off")
arguments = parser.parse_args()
try:
    compare(read_rates(arguments.counts), arguments)
except ValueError as error:
    parser.exit(2, f"{error}\n")

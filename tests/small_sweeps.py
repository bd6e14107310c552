"""Three tiny studies. Every test varies only their numbers, so that few programs compile."""

import time

import jax
from scipy.io import netcdf_file

import jaxbandits as jb
from jaxbandits.sweeps.store.store import Store

THREE = jb.Bandit(jb.Gaussian(), [1.0, 0.0, 0.3])
TWO = jb.Bandit(jb.Gaussian(), [0.0, 0.5])


def uniform(scale=1.0):
    return jb.Strategy(jb.Uniform(), threshold=jb.thresholds.LogLog(scale))


def identification(**changes):
    arguments = {
        "key": jax.random.key(0),
        "algorithms": {"plain": uniform(), "careful": uniform(2.0)},
        "instances": {"three": THREE},
        "goal": jb.Best(),
        "delta": [0.3, 0.01],
        "runs": 40,
        "tile_width": 8,
    }
    return jb.sweep(**arguments | changes)


def regret(**changes):
    arguments = {
        "key": jax.random.key(0),
        "algorithms": {"UCB": jb.UCB1()},
        "instances": {"three": THREE},
        "horizon": 100,
        "times": [10, 50],
        "runs": 40,
        "tile_width": 8,
    }
    return jb.sweep(**arguments | changes)


def fixed_budget(**changes):
    arguments = {"algorithms": {"uniform": jb.Uniform()}, "goal": jb.Best(), "budget": 30}
    return regret(**arguments | {"horizon": None, "times": [6, 15]} | changes)


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def chunks(store):
    return sorted(store.glob("chunks/*/*.nc"))


def stored_runs(store):
    """How many runs have been computed into a store, counting any that were computed twice."""
    total = 0
    for path in chunks(store):
        with netcdf_file(path, mmap=False) as chunk:
            total += chunk.dimensions.get("cell", 1) * chunk.dimensions["run"]
    return total


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def add_slowly(*arguments, add=Store.add):
    """`Store.add`, so slow that a sweep is still under way when a test interrupts it."""
    time.sleep(0.1)
    add(*arguments)

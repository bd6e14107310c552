"""Running a study, from its arguments to its dataset."""

import collections
import math
import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from jax import Array

from jaxbandits.goals import Goal
from jaxbandits.models.bandit import BaseBandit
from jaxbandits.numerics.tracing.pytrees import Numeric
from jaxbandits.simulation.engine import tile_width_for
from jaxbandits.stopping.rule import StoppingRule
from jaxbandits.stopping.thresholds import AnyThreshold
from jaxbandits.sweeps.planning.cells import Cell, CheckedSweep
from jaxbandits.sweeps.planning.experiments import checked_experiment
from jaxbandits.sweeps.planning.limits import require_disk, require_memory
from jaxbandits.sweeps.running.results import Chunk, Results
from jaxbandits.sweeps.running.schedule import backlogs_of, work_through
from jaxbandits.sweeps.running.workers import DaskPool, Done, LocalPool, Pool
from jaxbandits.sweeps.store.manifest import DECISIVE, Manifest, require_no_mixing
from jaxbandits.sweeps.store.store import Store

if TYPE_CHECKING:
    from xarray import Dataset

Instances = BaseBandit | Callable[..., BaseBandit]


def sweep(
    key: Array,
    algorithms: Mapping[str, Any],
    instances: Mapping[str, Instances] | Instances,
    *,
    runs: int,
    goal: Goal | None = None,
    delta: Numeric = None,
    threshold: AnyThreshold | None = None,
    recommend: str | None = None,
    stopping: str | StoppingRule | None = None,
    max_pulls: int | None = None,
    horizon: int | None = None,
    budget: int | None = None,
    times: Numeric = None,
    batch: int = 1,
    grid: Mapping[str, Sequence[Any]] | None = None,
    store: str | os.PathLike[str] | None = None,
    replace: str | Sequence[str] = (),
    allow_mixed: bool = False,
    workers: int | None = None,
    client: Any = None,
    tile_width: int | None = None,
    progress: bool | None = None,
) -> "Dataset":
    """Runs every algorithm on every instance, on all cores or GPUs, and can resume if killed.

    An axis of the grid names a field of the goal (`epsilon`), of a rule (`alpha`), or of a
    threshold or stopping rule that you passed (`scale`); `recommend` or `stopping`; or an argument
    of a function that makes instances (`gap`). Write `goal.epsilon`, `instance.epsilon`,
    `sampling.alpha` or `threshold.alpha` where a name could mean two things. What an axis does not
    change is computed once. Numbers cost no compilation; each word and each size does.

    A stack named `x` gives the instances `x[0]`, `x[1]`, ..., and one passed alone gives "0", "1",
    ..., with the random numbers that `identify` gives those places.

    Beside the fields of a run, the dataset has `cost` if some instance has costs, `num_arms`, and
    `characteristic_time` or `lai_robbins_constant`. Zeros pad `pulls` for instances with fewer
    arms, and an `answer` of several numbers ends in the axis `member`. Its attributes are
    `configuration` (JSON, without defaults), `precision`, `device`, `tile_width`, `jax_version`,
    `jaxbandits_version` and `random_streams`, with `plain_vmap` if any run was made under that. A
    NaN from a rule raises an error, and its chunk is not stored.

    With a Dask client that has no workers, it warns. It waits while the cluster has jobs requested,
    and otherwise raises `TimeoutError` after 10 minutes, so if you queue workers yourself, call
    `client.wait_for_workers(1)` first.

    Args:
        key: A JAX random key. With the instance's name and the run's number it fixes a run's
            randomness, which all algorithms and points of the grid share.
        algorithms: Sampling rules or strategies, by name.
        instances: Bandits by name, of any sizes, or one stack. In place of either, a function
            that makes it from arguments that the grid sets.
        runs: The runs of each algorithm on each instance, at each point of the grid.
        goal, delta, threshold, recommend, stopping, max_pulls: As in `identify`.
        horizon, times: As in `minimize_regret`. A horizon makes it a regret sweep.
        budget: With `goal` and `times`, as in `explore`. It makes it a fixed-budget sweep.
        batch: The rules see rewards, and may stop, only after each so many pulls.
        grid: The values along each axis, by its name.
        store: A folder that keeps finished chunks, so that only missing runs are computed.
        replace: The names of algorithms that may have been edited. If one has, its runs are made
            again, on all of the store's instances, and take the place of the old ones only once
            they are complete. The other algorithms keep theirs, and need not be given.
        allow_mixed: Add runs even if the JAX version, the kind of device, the tile width or the
            version of the random streams is not that of the others.
        workers: The chunks computed at once. None is one for each core, or for each GPU.
        client: A `dask.distributed.Client`, to compute on its workers.
        tile_width: The runs computed side by side. None takes what the store was made with on a
            CPU, or else suits each instance and the device.
        progress: Whether to show a bar. None shows it in a terminal or a notebook.

    Returns:
        The fields of `identify`, with axes (algorithm, instance, delta, *grid, run, ...), or
        those of `minimize_regret` or `explore`, with axes (algorithm, instance, *grid, run, ...).

    Example:
        data = jb.sweep(key, {"LeBAI": jb.LeBAI()}, {"hard": jb.instances.hard()},
                        goal=jb.Best(0.05, kind="multiplicative"), delta=[0.1, 0.01],
                        runs=5000, store="runs/hard")
        jb.sweeps.summarize(data)
    """
    options = {"threshold": threshold, "recommend": recommend, "stopping": stopping}
    experiment = checked_experiment(
        goal, delta, max_pulls, horizon, budget, times, batch, **options
    )
    if client is not None and workers is not None:
        raise ValueError("workers is for this machine; with a client, scale the cluster")
    keeper = None if store is None else Store(store)
    stored = keeper and keeper.manifest()
    edited = [replace] if isinstance(replace, str) else list(replace)
    study = CheckedSweep.checked(
        key, algorithms, instances, experiment, runs, grid, stored, allow_mixed, edited
    )
    if keeper and stored:
        keeper.replacing = stored.edited(study, edited)
    pool: Pool = LocalPool(workers) if client is None else DaskPool(client)
    try:
        results = _complete(study, keeper, pool, tile_width, allow_mixed, progress)
    finally:
        pool.close()
    data = results.dataset(study.configuration)
    if keeper:
        keeper.gather(data, study.layout)
    if experiment.stops:  # an old store does not record them
        data.coords["test"] = list(study.layout.axes), np.reshape(study.tests(), study.layout.shape)
    return data


def load(store: str | os.PathLike[str]) -> "Dataset":
    """A store's study, read from its chunks with their checksums. It computes and writes nothing.

    It holds all calls so far, with the runs that all their cells have. Calls that do not fill one
    table give way to the latest. A warning says when stored runs are left out, or some are missing.
    `proven` is what the release that made the runs said. `sweep` gives today's verdict.
    """
    keeper = Store(store)
    manifest = keeper.manifest()
    if manifest is None:
        raise FileNotFoundError(f"{keeper.folder} is not the store of a sweep")
    results, wanted = keeper.read(manifest), manifest.layout.runs
    if results.left_out:
        warnings.warn(
            f"{keeper.folder} also holds runs that do not fit in one table with these. Repeat the "
            "call that made them to get them, or sweep all together to fill the table",
            stacklevel=2,
        )
    if results.complete_runs < wanted:
        if (copy := keeper.intact_copy(manifest)) is not None:
            warnings.warn(f"{keeper.folder} has lost chunks, so its copy was read", stacklevel=2)
            return copy
        if not results.complete_runs:
            raise ValueError(
                f"some algorithm or instance in {keeper.folder} has no first runs yet; "
                "repeat the sweep to compute them"
            )
        warnings.warn(
            f"{keeper.folder} has only the first {results.complete_runs:,} of {wanted:,} runs in "
            "every cell; repeat the sweep to compute the rest",
            stacklevel=2,
        )
    return results.dataset(manifest.configuration_of_layout())


def _complete(
    study: CheckedSweep,
    store: Store | None,
    pool: Pool,
    tile_width: Any,
    allow_mixed: bool,
    progress: bool | None,
) -> Results:
    """The stored runs, and the others once they are computed."""
    layout, cells = study.layout, study.cells
    kept_widths = _kept_widths(store, pool) if tile_width is None else {}

    def width_for(cell: Cell, jobs: float) -> int:
        wanted = kept_widths.get(cell.variant, tile_width)
        return tile_width_for(cell.task.bandit.problem, wanted, pool.platform, jobs)

    variants = {cell.variant: cell for cell in cells.values()}
    widths = {name: width_for(cell, math.inf) for name, cell in variants.items()}
    cores = 1
    if isinstance(pool, LocalPool) and pool.platform == "cpu":
        cores = pool.size()
        require_memory(layout, lanes=cores * max(widths.values()))

    def manifest(made_with: dict[str, Any]) -> Manifest:
        versions = {name: [value] for name, value in made_with.items()}
        # Elsewhere the width follows the size of a call, and only its chunks can tell it.
        known = widths if pool.platform == "cpu" or tile_width is not None else {}
        return Manifest.of(study, versions, {name: [width] for name, width in known.items()})

    results, planned = Results(layout), manifest(pool.made_with)
    if store:
        _resume(study, store, results, planned, allow_mixed)
    missing = results.missing()
    constants = _hardness(study, results.hardness, cores)

    def keep(kept: list[Cell], runs: range, done: Done) -> None:
        # Workers need not be alike.
        if any(done.made_with[field] != pool.made_with[field] for field in DECISIVE):
            actual = manifest(done.made_with)
            require_no_mixing([] if allow_mixed else planned.mismatches(actual))
            if store:
                store.register(actual, allow_mixed=allow_mixed)
        names, hardness = [x.name for x in kept], np.array([constants[x.name] for x in kept])
        proofs = {"proven": np.array([x.proven for x in kept])} if layout.delta else {}
        chunk = Chunk(names, runs, done.arrays | proofs, hardness, done.made_with)
        if store:
            store.add(chunk, layout, [x.labels for x in kept])
        results.add(chunk)

    if missing:
        work = [(cells[name], gaps, constants[name]) for name, gaps in missing.items()]
        sizes = collections.Counter(cell.form for cell in cells.values())
        backlogs = backlogs_of(
            work, widths, lambda x: width_for(x, sizes[x.form] * layout.runs), pool.platform
        )
        work_through(backlogs, pool, keep, progress)
    if store and store.replacing:
        store.finish_replacing(Manifest.of(study, results.made_with, results.tile_widths))
    # A chunk may claim a proof that has since been withdrawn.
    results.proven &= np.reshape([cells[x].proven for x in layout.cells], layout.shape)
    return results


def _kept_widths(store: Store | None, pool: Pool) -> dict[str, int]:
    """A store that was made on a CPU grows there with its own tiles, whatever the default is."""
    stored, device = store and store.manifest(), pool.made_with["device"]
    if stored and pool.platform == "cpu" and stored.made_with.get("device") == [device]:
        return {name: widths[0] for name, widths in stored.tile_widths.items() if widths}
    return {}


def _hardness(study: CheckedSweep, known: dict[str, float], cores: int) -> dict[str, float]:
    """Each cell's constant, which is solved once for an instance and a goal, unless it is known."""
    axes = study.layout.goal_axes
    subjects = {name: (x.variant, *map(x.labels.get, axes)) for name, x in study.cells.items()}
    constants = {subjects[name]: constant for name, constant in known.items()}
    alike = collections.defaultdict(list)
    for subject, name in {x: name for name, x in subjects.items() if x not in constants}.items():
        alike[study.cells[name].form, subject[1:]].append(study.cells[name])
    for cells in alike.values():
        found = cells[0].experiment.hardness([cell.task for cell in cells], cores)
        constants.update(zip((subjects[cell.name] for cell in cells), found.tolist(), strict=True))
    return {name: constants[subject] for name, subject in subjects.items()}


def _resume(
    study: CheckedSweep, store: Store, results: Results, planned: Manifest, allow_mixed: bool
) -> None:
    """Fills in what the store has, and makes sure that it can take the rest."""
    if stored := store.manifest():
        stored.without(store.replacing).require_same_configuration(planned, store.folder)
    store.fill(results)
    missing = [sum(map(len, gaps)) for gaps in results.missing().values()]
    # Chunks say how they were made, which restores a manifest that was lost.
    if not missing or (results.made_with and not stored):
        found = Manifest.of(study, results.made_with, results.tile_widths)
        # Traces go with new runs only, so that reading a finished store writes nothing.
        found = found._replace(programs=None, sources=None) if stored else found
        store.register(found, allow_mixed=True)
    if missing:
        require_disk(study.layout, missing, store.folder)
        store.register(planned, allow_mixed=allow_mixed)

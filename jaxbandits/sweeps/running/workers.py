"""Where chunks are computed: this process's cores and devices, or those of Dask's workers."""

import collections
import contextlib
import dataclasses
import functools
import io
import pickle
import platform
import threading
import time
import uuid
import warnings
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from importlib import metadata
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxbandits.numerics.cores import as_worker, usable_cores
from jaxbandits.numerics.lanes import ON_VMAP
from jaxbandits.numerics.tracing.checks import whole_number
from jaxbandits.numerics.tracing.ownership import parts_of
from jaxbandits.simulation.batch import RunRange, require_intact
from jaxbandits.simulation.engine import RANDOM_STREAMS, instance_keys
from jaxbandits.sweeps.planning.cells import Cell
from jaxbandits.sweeps.planning.experiments import Arrays
from jaxbandits.sweeps.planning.grid import in_words
from jaxbandits.sweeps.planning.instance_groups import own_precision

# How long a cluster may have no workers, and none on their way.
_MOST_DESERTED_SECONDS = 600.0


class Job(NamedTuple):
    cell: Cell  # one, or several `joined`
    labels: list[dict[str, Any]]  # of each
    runs: range
    room: int  # the runs that the compiled program has room for
    width: int
    on_vmap: bool


class Done(NamedTuple):
    arrays: Arrays
    made_with: dict[str, Any]
    seconds: float


@functools.cache
def _made_with(device: Any) -> dict[str, Any]:
    kind = f"cpu ({platform.machine()})" if device.platform == "cpu" else device.device_kind
    return {
        "jax_version": jax.__version__,
        "device": kind,
        "random_streams": RANDOM_STREAMS,
        "jaxbandits_version": metadata.version("jaxbandits"),
    }


def _devices() -> list[Any]:
    """All of this process's, unless `jax.default_device` names a platform or one device."""
    chosen = jax.config.jax_default_device  # type: ignore[attr-defined]
    return jax.local_devices(backend=chosen) if isinstance(chosen, str | None) else [chosen]


def _environment() -> tuple[str, dict[str, Any]]:
    device = _devices()[0]
    return device.platform, _made_with(device)


_jobs_on: collections.Counter[Any] = collections.Counter()
_choosing = threading.Lock()


@contextlib.contextmanager
def _least_busy_device() -> Iterator[Any]:
    with _choosing:
        device = min(_devices(), key=_jobs_on.__getitem__)
        _jobs_on[device] += 1
    try:
        with jax.default_device(device):
            yield device
    finally:
        with _choosing:
            _jobs_on[device] -= 1


def compute(job: Job) -> Done:
    cell, start = job.cell, time.perf_counter()
    with own_precision(cell.task.bandit), ON_VMAP(job.on_vmap), _least_busy_device() as device:
        key = jax.random.wrap_key_data(cell.stream.key_data, impl=cell.stream.generator)
        keys, first = instance_keys(key, np.uint32(cell.stream.number)), np.uint32(job.runs.start)
        varied = cell.varied if key.ndim else ()
        batch = RunRange(keys, first, len(job.runs), (job.width, job.width), varied=varied)
        piece = batch.cut(job.room, 0, len(job.labels) * len(job.runs))
        arrays, intact = cell.experiment.simulate(cell.task, piece, cell.code)
    require_intact(intact.all(), f"{in_words(job.labels[intact.argmin()])}: the rule")
    options = {"tile_width": job.width} | ({"plain_vmap": True} if job.on_vmap else {})
    return Done(arrays, _made_with(device) | options, time.perf_counter() - start)


class LocalPool:
    """Threads, which suffice because compiled programs run without Python's lock."""

    def __init__(self, workers: Any) -> None:
        self.platform, self.made_with = _environment()
        if workers is None:
            workers = max(len(_devices()), usable_cores() if self.platform == "cpu" else 1)
        self.workers = whole_number("workers", workers, most=4096)
        self.executor = ThreadPoolExecutor(self.workers, "sweep")

    def size(self) -> int:
        return self.workers

    def submit(self, job: Job) -> Future[Done]:
        return self.executor.submit(as_worker(compute), job)

    def close(self) -> None:
        # A running program cannot be stopped, and Ctrl-C should not wait for it.
        self.executor.shutdown(wait=False, cancel_futures=True)


class DaskPool:
    """Dask places the chunks, and hands those of a lost worker to another."""

    def __init__(self, client: Any) -> None:
        if not hasattr(client, "get_executor"):
            raise TypeError(f"client must be a dask.distributed.Client, got {client!r:.60}")
        self.client, self.executor = client, client.get_executor(pure=False)
        self.deadline: float | None = None  # set while there are no workers
        environment = self.executor.submit(_environment)
        while not wait([environment], timeout=1).done:
            self.size()
        self.platform, self.made_with = environment.result()
        self.tokens: dict[Any, str] = collections.defaultdict(lambda: uuid.uuid4().hex)

    def size(self) -> int:
        """The workers' threads. With none it warns, and in the end gives up."""
        if threads := sum(self.client.nthreads().values()):
            self.deadline = None
            return threads
        if self.deadline is None:
            warnings.warn("the Dask cluster has no workers; the sweep waits for one", stacklevel=2)
        # Jobs that the cluster has asked for may be in a queue for hours.
        if self.deadline is None or getattr(self.client.cluster, "requested", None):
            self.deadline = time.monotonic() + _MOST_DESERTED_SECONDS
        elif time.monotonic() > self.deadline:
            raise TimeoutError(
                f"the Dask cluster has had no workers for {_MOST_DESERTED_SECONDS:g} s. Start "
                "some, call client.wait_for_workers(1) and repeat the sweep, which a store resumes"
            )
        return 1

    def submit(self, job: Job) -> Future[Done]:
        task = job.cell.task
        structure = jax.tree.structure(task)
        token = self.tokens[structure, parts_of(structure)]
        return self.executor.submit(_compute_sent, _packed(job), token)

    def close(self) -> None:
        self.executor.shutdown(wait=False)


def _packed(job: Job) -> bytes:
    """The job, and then the pytree classes that it uses."""
    import cloudpickle

    classes = []

    class Pickler(cloudpickle.Pickler):
        def reducer_override(self, value: Any) -> Any:
            is_class = isinstance(value, type) and dataclasses.is_dataclass(value)
            if is_class and jax.tree_util.is_tree_node(value):
                classes.append(value)
            return super().reducer_override(value)

    pickler = Pickler(buffer := io.BytesIO())
    pickler.dump(job)
    pickler.dump(tuple(classes))
    return buffer.getvalue()


_structures: dict[str, Any] = {}


def _compute_sent(packed: bytes, token: str) -> Done:
    unpickler = pickle.Unpickler(io.BytesIO(packed))
    job = unpickler.load()
    # Classes from a script or a notebook arrive as copies, which JAX has not heard of.
    with _choosing:
        for cls in unpickler.load():
            if not jax.tree_util.is_tree_node(cls):
                jax.tree_util.register_dataclass(cls)
    # So do functions, and each copy would be compiled anew.
    leaves, structure = jax.tree.flatten(job.cell.task)
    task = _structures.setdefault(token, structure).unflatten(leaves)
    return compute(job._replace(cell=job.cell._replace(task=task)))


Pool = LocalPool | DaskPool

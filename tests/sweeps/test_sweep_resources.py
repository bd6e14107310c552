"""What a sweep asks of its machine: cores, memory, workers and compiled programs."""

import functools
from concurrent.futures import Future
from types import SimpleNamespace

import numpy as np
import proclimits
import pytest
from small_sweeps import regret

import jaxbandits as jb
from jaxbandits.sweeps.planning import experiments
from jaxbandits.sweeps.running import workers


@pytest.mark.parametrize(("quota", "threads"), [(None, 8), (0.5, 1), (2.5, 3), (64, 8)])
def test_threads_keep_to_a_containers_quota(quota, threads, monkeypatch):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(8), raising=False)
    monkeypatch.setattr(proclimits, "get_cpu_limit", lambda: quota)
    assert workers.LocalPool(None).size() == threads


def test_a_study_must_fit_a_containers_memory(monkeypatch):
    budget = SimpleNamespace(available=10**6)
    monkeypatch.setattr(proclimits, "get_memory_budget", lambda: budget)
    with pytest.raises(ValueError, match="container's or job's memory, and 1 MB is free"):
        regret(runs=100_000)


def test_a_cluster_is_waited_for_while_it_has_jobs_in_a_queue(monkeypatch):
    environment, cluster = Future(), SimpleNamespace(requested={"job"})
    environment.set_result(("cpu", {}))
    executor = SimpleNamespace(submit=lambda _: environment)
    client = SimpleNamespace(get_executor=lambda pure: executor, nthreads=dict, cluster=cluster)
    pool, hours = workers.DaskPool(client), iter(range(100))
    monkeypatch.setattr(workers, "time", SimpleNamespace(monotonic=lambda: 3600 * next(hours)))
    with pytest.warns(UserWarning, match="no workers") as said:
        assert [pool.size() for _ in range(5)] == [1] * 5
    assert len(said) == 1
    cluster.requested = set()
    with pytest.raises(TimeoutError, match="no workers for 600 s"):
        pool.size()


def test_a_dozen_kept_programs_serve_a_sweep_of_many_sizes(monkeypatch):
    compiled, chunks = functools.lru_cache(12)(lambda arms: None), []

    def simulate(self, task, batch, *_):
        arms, (runs, _, count) = task.bandit.num_arms, batch.jobs
        compiled((arms, len(batch.stack)))
        chunks.append(arms)
        shape = count // runs, runs
        arrays = {"regret": np.zeros((*shape, 3)), "pulls": np.ones((*shape, arms), np.int32)}
        return arrays, np.ones(shape[0], bool)

    monkeypatch.setattr(experiments.Regret, "simulate", simulate)
    monkeypatch.setattr(experiments.Regret, "hardness", lambda self, tasks, _: np.ones(len(tasks)))
    instances = {str(k): jb.Bandit(jb.Gaussian(), np.arange(k)) for k in range(2, 87)}
    data = regret(instances=instances, grid={"alpha": [1, 2]}, runs=400, workers=1)
    assert compiled.cache_info().misses == 2 * 85
    assert (data.pulls.sum("arm") == data.num_arms).all()
    assert chunks[:19] == [*np.repeat(range(2, 8), 3), 2]

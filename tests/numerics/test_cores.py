"""Pieces of one call on several threads."""

import signal
import subprocess
import sys
import threading

import jax
import numpy as np
import pytest
from compilation import counted

import jaxbandits as jb
from jaxbandits.numerics.cores import cores_for, on_cores
from jaxbandits.numerics.lanes import ON_VMAP
from jaxbandits.numerics.tracing.programs import Program


def test_threads_have_the_callers_settings_and_start_no_more(monkeypatch):
    monkeypatch.setattr("jaxbandits.numerics.cores.usable_cores", lambda: 3)
    together, device = threading.Barrier(3, timeout=60), jax.devices("cpu")[-1]

    def look(piece):
        together.wait()
        return piece, jax.enable_x64.value, ON_VMAP.value, jax.default_device.value, cores_for()

    with jax.enable_x64(False), jb.plain_vmap(), jax.default_device(device):
        seen = on_cores(look, range(6), cores_for())
    assert seen == [(piece, False, True, device, 1) for piece in range(6)]


def test_threads_compile_once():
    pieces, together = list(np.arange(12.0).reshape(4, 3)), threading.Barrier(4, timeout=60)
    double = Program(lambda x: 2 * x).compiled(pieces[0])

    def work(piece):
        together.wait()
        return np.asarray(double(piece))

    with counted() as compilations:
        np.testing.assert_array_equal(on_cores(work, pieces, 4), 2 * np.array(pieces))
    assert len(compilations) == 1


@pytest.mark.parametrize("error", [KeyboardInterrupt, ZeroDivisionError])
def test_ctrl_c_or_an_error_waits_for_no_piece_and_drops_the_rest(error, request):
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    release, ended = threading.Event(), []

    def work(piece):
        if piece == 1:
            signal.raise_signal(signal.SIGINT) if error is KeyboardInterrupt else 1 / 0
        release.wait(60)
        ended.append(piece)

    with pytest.raises(error):
        on_cores(work, range(50), 2)
    assert not ended
    release.set()
    for thread in threading.enumerate():
        if thread.name.startswith("jaxbandits"):
            thread.join()
    assert len(ended) <= 2


def run_python(script):
    return subprocess.run([sys.executable, "-c", script], timeout=200, capture_output=True)


@pytest.mark.slow
def test_threads_that_each_solve_a_stack_all_finish():
    script = """
import concurrent.futures, numpy as np, jaxbandits as jb
rng = np.random.default_rng(0)
stack = jb.LinearBandit(rng.normal(size=(64, 20, 5)), rng.normal(size=(64, 5)))
solve = lambda _: float(jb.optimal_allocation(stack, jb.Best(0.1)).time[0])
assert set(concurrent.futures.ThreadPoolExecutor(8).map(solve, range(64))) == {solve(0)}
"""
    assert run_python(script).returncode == 0


@pytest.mark.slow
def test_ctrl_c_ends_the_process_while_pieces_never_would():
    script = """
import signal, threading
from jaxbandits.numerics.cores import on_cores
signal.signal(signal.SIGINT, signal.default_int_handler)
on_cores(lambda x: signal.raise_signal(signal.SIGINT) if x else threading.Event().wait(), [0, 1], 2)
"""
    assert b"KeyboardInterrupt" in run_python(script).stderr

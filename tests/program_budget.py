"""A pytest plugin that counts the programs which the tests compile, and holds them to a budget.

A program counts once, however many tests or workers compile it, and whether or not it comes from
the cache on disk. So the count depends on neither the machine nor the order of the tests. It does
depend a little on JAX's version. Programs of the processes that a test starts are not seen.
"""

import hashlib
import io
import time
from collections import defaultdict
from typing import NamedTuple

import pytest
from jax._src import compiler


class Count(NamedTuple):
    programs: int
    large: int


# For CI's tiers. Before raising one, see whether the new test can use the shapes of an old one.
BUDGET = {
    "quick": Count(programs=2250, large=182),
    "slow": Count(programs=2630, large=592),
}
# Of the module that XLA is given. Simulations and solvers are above it, and take a second or more.
LARGE_BYTES = 20_000


def pytest_addoption(parser):
    parser.addoption(
        "--programs",
        action="store_true",
        help="list the programs that each file compiles, and fail if they are over the budget",
    )


def pytest_configure(config):
    if config.getoption("programs"):
        config.pluginmanager.register(Recorder())
        if not hasattr(config, "workerinput"):
            config.pluginmanager.register(Ledger())


class Recorder:
    """Runs beside the tests, and sends what each compiled with its last report."""

    def __init__(self):
        self.compiled, compile_module = [], compiler.compile_or_get_cached

        def watched(backend, module, *arguments, **options):
            module.operation.write_bytecode(code := io.BytesIO())
            digest, start = hashlib.sha256(code.getvalue()).hexdigest()[:16], time.perf_counter()
            program = compile_module(backend, module, *arguments, **options)
            self.compiled.append((digest, code.tell() > LARGE_BYTES, time.perf_counter() - start))
            return program

        compiler.compile_or_get_cached = watched

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, item):
        report = yield
        report.compiled, self.compiled = self.compiled, []
        report.tier = next((x for x in ("long", "slow") if item.get_closest_marker(x)), "quick")
        return report


def count(reports):
    large = {digest: large for report in reports for digest, large, _ in report.compiled}
    return Count(len(large), sum(large.values()))


def excesses(by_tier):
    for tier, budget in BUDGET.items():
        found_here = count(by_tier.get(tier, []))
        for kind, found, most in zip(Count._fields, found_here, budget, strict=True):
            if found > most:
                yield f"Over the budget in {__name__}.py: {tier} {kind} is {found}, not {most}."


class Ledger:
    """Gathers the reports of all workers."""

    def __init__(self):
        self.by_file, self.by_tier = defaultdict(list), defaultdict(list)

    def pytest_runtest_logreport(self, report):
        if hasattr(report, "compiled"):  # not so if its worker crashed
            self.by_file[report.fspath].append(report)
            self.by_tier[report.tier].append(report)

    def pytest_sessionfinish(self, session):
        if any(excesses(self.by_tier)) and session.exitstatus == pytest.ExitCode.OK:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter):
        terminalreporter.section("programs, large ones, seconds in XLA, seconds in all")
        for name, reports in [*sorted(self.by_file.items()), *self.by_tier.items()]:
            programs, large = count(reports)
            in_xla = sum(seconds for report in reports for *_, seconds in report.compiled)
            in_all = sum(report.duration for report in reports)
            terminalreporter.line(f"{programs:5} {large:4} {in_xla:5.0f} {in_all:5.0f}  {name}")
        for excess in excesses(self.by_tier):
            terminalreporter.line(excess, red=True)

"""A sweep's arguments, checked and laid out as cells."""

import hashlib
import itertools
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxbandits.allocation.precision import needs_float64
from jaxbandits.goals import require_goal
from jaxbandits.models.checks import AnyBandit, checked_bandit
from jaxbandits.numerics.checks import blaming, whole_number
from jaxbandits.numerics.fingerprints import Fingerprint
from jaxbandits.numerics.pytrees import float_dtype, given_dtype, is_traced, unstack
from jaxbandits.simulation.batch import checked_key
from jaxbandits.sweeps.description import describe, digest
from jaxbandits.sweeps.experiments import Experiment, own_precision
from jaxbandits.sweeps.grid import at_point, checked_grid, find_targets
from jaxbandits.sweeps.layout import Layout
from jaxbandits.sweeps.limits import require_memory, require_within_limits
from jaxbandits.sweeps.traces import Programs, Tracer


class Stream(NamedTuple):
    """Where an instance's random numbers come from."""

    key_data: Any
    generator: str
    number: int

    @classmethod
    def of(cls, key: Any, name: str) -> "Stream":
        """A name that is a number gets the streams of that place in a stack."""
        data, generator = np.asarray(jax.random.key_data(key)), str(jax.random.key_impl(key))
        if re.fullmatch("0|[1-9][0-9]{0,8}", name):
            return cls(data, generator, int(name))
        # The number alone has 32 bits, which two names in 10,000 would share too often.
        words = np.frombuffer(hashlib.sha256(name.encode()).digest(), "<u4")
        return cls(data ^ words[1 : 1 + len(data)], generator, int(words[0]))


class Cell(NamedTuple):
    name: str  # a digest of all that its numbers depend on
    labels: dict[str, Any]
    experiment: Experiment
    task: Any
    stream: Stream
    code: Fingerprint | None  # of the user's own code in the task

    def __str__(self) -> str:
        return _in_words(self.labels)


class CheckedSweep(NamedTuple):
    configuration: dict[str, Any]
    layout: Layout
    cells: dict[str, Cell]
    programs: Programs

    @classmethod
    def checked(
        cls,
        key: Any,
        algorithms: Any,
        instances: Any,
        experiment: Experiment,
        runs: Any,
        grid: Any,
        recall: Callable[[dict[str, Any], Programs], dict[str, Any]],
    ) -> "CheckedSweep":
        """`recall` gives the descriptions by which a store already knows the algorithms."""
        if is_traced([key, experiment.goal, algorithms, instances]):
            raise ValueError("sweep cannot run under jit or vmap; identify and minimize_regret can")
        key, goal, grid = checked_key(key), experiment.goal, checked_grid(grid)
        if goal is not None:
            require_goal(goal)
        strategies = {}
        for name, algorithm in _named("algorithms", algorithms).items():
            with blaming(f"algorithm {name!r}"):
                strategies[name] = experiment.strategy(algorithm)
        targets = find_targets(grid, strategies, goal)
        bandits, unrounded, dtype = _single_instances(instances)
        settings = experiment.settings()
        layout = Layout(
            algorithms=list(strategies),
            instances=list(bandits),
            num_arms=[bandit.problem.num_arms for bandit in bandits.values()],
            grid=grid,
            goal_axes=[
                x for x, (part, _) in next(iter(targets.values())).items() if part == "goal"
            ],
            runs=whole_number("runs", runs, most=10**30),
            precision=dtype.name,
            delta=settings.get("delta"),
            top=None,
            times=settings.get("times"),
            cells=[],
        )
        require_memory(layout)
        require_within_limits(layout)

        settings |= {"key": key, "precision": dtype.name, "grid": sorted(grid)}
        configuration = describe({"settings": settings, "instances": bandits})
        pulls = settings.get("max_pulls", settings.get("horizon"))
        streams = {name: Stream.of(key, name) for name in bandits}
        found: dict[str, Cell] = {}
        order, tracer = [], Tracer()
        for algorithm, instance, *point in itertools.product(*layout.axes.values()):
            values = {x: v for x, v in zip(grid, point, strict=True) if x in targets[algorithm]}
            labels = {"algorithm": algorithm, "instance": instance, **values}
            order.append(place := digest(describe(labels)))
            if place not in found:
                with blaming(_in_words(labels)):
                    fields = {targets[algorithm][axis]: value for axis, value in values.items()}
                    strategy, own_goal = at_point(strategies[algorithm], goal, fields)
                    bandit, _ = checked_bandit(unrounded[instance], dtype)
                    if needs_float64(unrounded[instance], own_goal, pulls):
                        bandit, _ = checked_bandit(unrounded[instance], np.float64)
                    with own_precision(bandit):
                        task = jax.device_get(experiment.task(strategy, bandit, own_goal))
                        code = tracer.trace(algorithm, place, task)
                found[place] = Cell(place, labels, experiment, task, streams[instance], code)

        # One at a time, so that an algorithm's description does not depend on the others.
        described = {name: describe(x) for name, x in strategies.items()}
        configuration["algorithms"] = recall(described, tracer.programs)
        named = {place: _named_cell(cell, configuration) for place, cell in found.items()}
        layout = layout._replace(top=_longest_answer(found.values()))
        layout.cells.extend(named[place].name for place in order)
        return cls(configuration, layout, {x.name: x for x in named.values()}, tracer.programs)


def _longest_answer(cells: Iterable[Cell]) -> int | None:
    """Zeros pad the shorter ones, and would pass for arms unless the instance told the length."""
    lengths = {(x.labels["instance"], x.experiment.answer_length(x.task)) for x in cells}
    if len(dict(lengths)) < len(lengths):
        raise ValueError("the grid changes the length of an answer; make a sweep for each length")
    return max(length for _, length in lengths) or None


def _named_cell(cell: Cell, configuration: dict[str, Any]) -> Cell:
    parts = [describe(cell.labels), configuration["settings"]]
    parts += [configuration[f"{axis}s"][cell.labels[axis]] for axis in ("algorithm", "instance")]
    if jax.tree.leaves(cell.task.bandit)[0].dtype != configuration["settings"]["precision"]:
        # So that runs made in float64 are never pooled with runs of the rounded instance.
        parts.append(describe(cell.task.bandit))
    return cell._replace(name=digest(parts))


def _in_words(labels: Mapping[str, Any]) -> str:
    return ", ".join(f"{axis} {label!r}" for axis, label in labels.items())


def _named(what: str, given: Any) -> Mapping[str, Any]:
    if not isinstance(given, Mapping):
        raise TypeError(f'{what} must be a dict such as {{"name": ...}}, got {given!r:.60}')
    if not given:
        raise ValueError(f"{what} is empty")
    for name in given:
        if not isinstance(name, str) or not name or re.search("[\0\ud800-\udfff]", name):
            raise ValueError(f"the names of {what} must be text, got {name!r:.60}")
    return given


def _single_instances(instances: Any) -> tuple[dict[str, Any], dict[str, Any], np.dtype]:
    """Each instance by name, as a store describes it and before any rounding; and their precision.

    A stack's members are numbered.
    """
    given = {"": instances} if isinstance(instances, AnyBandit) else _named("instances", instances)
    dtype = float_dtype(list(given.values()))
    bandits: dict[str, Any] = {}
    unrounded: dict[str, Any] = {}
    for name, bandit in given.items():
        with blaming(_in_words({"instance": name or "0"})):
            checked = checked_bandit(bandit, dtype)[0]
        members = {name or "0": (bandit, bandit)}
        if checked.batch_shape:
            both = checked, checked_bandit(bandit, np.result_type(dtype, given_dtype(bandit)))[0]
            members = {
                f"{name}[{index}]" if name else str(index): unstack(both, index)
                for index in range(checked.batch_shape[0])
            }
        for repeated in members.keys() & bandits.keys():
            raise ValueError(f"two instances are named {repeated!r}, counting members of stacks")
        for member, pair in members.items():
            bandits[member], unrounded[member] = pair
    return bandits, unrounded, dtype

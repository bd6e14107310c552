"""A sweep's arguments, checked and laid out as cells."""

import contextlib
import hashlib
import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxbandits.allocation.precision import which_need_float64
from jaxbandits.goals import require_goal
from jaxbandits.models.checks import AnyBandit, checked_bandit
from jaxbandits.numerics.checks import blaming, whole_number
from jaxbandits.numerics.fingerprints import Fingerprint
from jaxbandits.numerics.pytrees import float_dtype, given_dtype, is_traced, unstack
from jaxbandits.rules.rule import as_rule
from jaxbandits.simulation.batch import checked_key
from jaxbandits.sweeps.description import MOST_LISTED, Settled, describe, digest
from jaxbandits.sweeps.experiments import Experiment, own_precision
from jaxbandits.sweeps.grid import at_point, checked_grid, find_targets
from jaxbandits.sweeps.layout import Layout
from jaxbandits.sweeps.limits import require_memory, require_within_limits
from jaxbandits.sweeps.shelves import Shelf, form_of, members, shelved, stacked
from jaxbandits.sweeps.traces import Programs, Tracer


class Stream(NamedTuple):
    """Where an instance's random numbers come from."""

    key_data: Any
    generator: str
    number: Any

    @classmethod
    def of(cls, data: np.ndarray, generator: str, name: str) -> "Stream":
        """From a key. A name that is a number gets the streams of that place in a stack."""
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
    form: int  # the same for tasks that differ only in their numbers
    varied: tuple[str, ...]  # the parts of the task in which the grid changes numbers
    proven: bool


def joined(cells: list[Cell], size: int) -> Cell:
    """Cells of one algorithm and form as a stack of `size`, with copies of the last to fill it.

    The axes of the grid say which parts of the task get a place for each cell. The cells at hand
    must not, since what lanes share can round differently.
    """
    first = cells[0]
    fields = [first.experiment.fields.get(x, x) for x in ("bandit", "valid", *first.varied)]
    parts = {x: stacked([getattr(cell.task, x) for cell in cells], size) for x in fields}
    data, numbers = stacked([(cell.stream.key_data, cell.stream.number) for cell in cells], size)
    stream = Stream(data, first.stream.generator, numbers)
    return first._replace(task=first.task._replace(**parts), stream=stream)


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
        is_one = isinstance(instances, AnyBandit)
        given = {"": instances} if is_one else _named("instances", instances)
        dtype = float_dtype(list(given.values()))
        bandits, shelves = shelved(given, dtype)
        sizes: dict[str, int] = {}
        for names, bandit in shelves:
            sizes |= dict.fromkeys(names, bandit.problem.num_arms)
            # A store knows costs by their description, which for more arms is only a digest.
            if bandit.costs is not None and bandit.problem.num_arms > MOST_LISTED:
                raise ValueError(f"a sweep takes costs for at most {MOST_LISTED:,} arms")
        settings = experiment.settings()
        layout = Layout(
            algorithms=list(strategies),
            instances=list(bandits),
            num_arms=[sizes[name] for name in bandits],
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
        configuration["settings"] = Settled(configuration["settings"])
        configuration["instances"] = {x: Settled(y) for x, y in configuration["instances"].items()}
        source = np.asarray(jax.random.key_data(key)), str(jax.random.key_impl(key))
        streams = {name: Stream.of(*source, name) for name in bandits}
        found: dict[Any, Cell] = {}
        forms: dict[Any, int] = {}
        tracer = Tracer()
        for algorithm, own in targets.items():
            numeric = {part for axis, (part, _) in own.items() if type(grid[axis][0]) is not str}
            varied = tuple(sorted({x if x == "goal" else "strategy" for x in numeric}))
            for shelf, *point in itertools.product(shelves, *(grid[axis] for axis in own)):
                values = dict(zip(own, point, strict=True))
                labels = {x: {"algorithm": algorithm, "instance": x, **values} for x in shelf.names}
                with blaming(in_words(labels[shelf.names[0]])):
                    fields = {own[axis]: value for axis, value in values.items()}
                    question = experiment, *at_point(strategies[algorithm], goal, fields), dtype
                for tasks in _checked_tasks(shelf, labels, *question):
                    places = (digest(describe(labels[name])) for name in tasks)
                    name, first = next(iter(tasks.items()))
                    with blaming(in_words(labels[name])), own_precision(first.bandit):
                        code = tracer.trace(algorithm, places, first)
                    common = code, forms.setdefault(form_of(first), len(forms)), varied
                    proofs = experiment.proven(list(tasks.values()))
                    for (name, task), proven in zip(tasks.items(), proofs, strict=True):
                        parts = "", labels[name], experiment, task, streams[name]
                        found[algorithm, name, *point] = Cell(*parts, *common, proven)

        # One at a time, so that an algorithm's description does not depend on the others.
        described = {name: describe(x) for name, x in strategies.items()}
        configuration["algorithms"] = recall(described, tracer.programs)
        typical = {cell.form: cell for cell in found.values()}
        wide = {form: given_dtype(cell.task.bandit) != dtype for form, cell in typical.items()}
        named = {place: _named_cell(x, configuration, wide[x.form]) for place, x in found.items()}
        layout = layout._replace(top=_longest_answer(found.values(), typical))
        for algorithm, instance, *point in itertools.product(*layout.axes.values()):
            point = [x for axis, x in zip(grid, point, strict=True) if axis in targets[algorithm]]
            layout.cells.append(named[algorithm, instance, *point].name)
        return cls(configuration, layout, {x.name: x for x in named.values()}, tracer.programs)


def _checked_tasks(shelf: Shelf, labels: dict[str, Any], *question: Any) -> list[dict[str, Any]]:
    """The task of each instance by name, in groups of one form."""
    bandits = [shelf.bandit]
    if shelf.bandit.batch_shape:
        # If the stack fails, its members are tried in turn, so that the error names one.
        with contextlib.suppress(ValueError, TypeError, OverflowError):
            return list(_tasks(shelf, *question))
        bandits = list(members(shelf.bandit))
    found: list[dict[str, Any]] = []
    for name, bandit in zip(shelf.names, bandits, strict=True):
        with blaming(in_words(labels[name])):
            found += _tasks(Shelf([name], bandit), *question)
    return found


def _tasks(
    shelf: Shelf, experiment: Experiment, strategy: Any, goal: Any, dtype: Any
) -> Iterator[dict[str, Any]]:
    as_rule(strategy.sampling).require_stack(())
    is_stack, names = bool(shelf.bandit.batch_shape), np.array(shelf.names, object)
    wide = which_need_float64(shelf.bandit, goal, experiment.most_pulls) | np.zeros(
        len(names), bool
    )
    for chosen, precision in (~wide, dtype), (wide, np.float64):
        if chosen.any():
            bandit = unstack(shelf.bandit, chosen) if is_stack else shelf.bandit
            bandit, _ = checked_bandit(bandit, precision)
            with own_precision(bandit):
                task = jax.device_get(experiment.task(strategy, bandit, goal))
            own = task.bandit, task.valid
            parts = zip(names[chosen], members(own) if is_stack else [own], strict=True)
            yield {name: task._replace(bandit=x, valid=valid) for name, (x, valid) in parts}


def _longest_answer(cells: Iterable[Cell], typical: dict[int, Cell]) -> int | None:
    """Zeros pad the shorter ones, and would pass for arms unless the instance told the length."""
    known = {form: cell.experiment.answer_length(cell.task) for form, cell in typical.items()}
    lengths = {(cell.labels["instance"], known[cell.form]) for cell in cells}
    if len(dict(lengths)) < len(lengths):
        raise ValueError("the grid changes the length of an answer; make a sweep for each length")
    return max(length for _, length in lengths) or None


def _named_cell(cell: Cell, configuration: dict[str, Any], widened: bool) -> Cell:
    parts = [describe(cell.labels), configuration["settings"]]
    parts += [configuration[f"{axis}s"][cell.labels[axis]] for axis in ("algorithm", "instance")]
    if widened:
        # So that runs made in float64 are never pooled with runs of the rounded instance.
        parts.append(describe(cell.task.bandit))
    return cell._replace(name=digest(parts, depth=1))


def in_words(labels: Mapping[str, Any]) -> str:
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

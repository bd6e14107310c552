"""A sweep's arguments, checked and laid out as cells."""

import hashlib
import itertools
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from jaxbandits.goals import require_goal
from jaxbandits.models.bandit import BaseBandit
from jaxbandits.numerics.tracing.checks import blaming, whole_number
from jaxbandits.numerics.tracing.fingerprints import Fingerprint
from jaxbandits.numerics.tracing.labels import Labels, labelled_fields
from jaxbandits.numerics.tracing.ownership import form_of
from jaxbandits.numerics.tracing.pytrees import float_dtype, given_dtype, is_traced
from jaxbandits.simulation.batch import checked_key
from jaxbandits.simulation.task import Task
from jaxbandits.sweeps.identity.code_digests import Programs, Tracer, sources_of
from jaxbandits.sweeps.identity.description import MOST_LISTED, Settled, describe, digest
from jaxbandits.sweeps.planning.experiments import Experiment, answer_length
from jaxbandits.sweeps.planning.former_defaults import former_descriptions
from jaxbandits.sweeps.planning.generators import arguments_of, generated
from jaxbandits.sweeps.planning.grid import (
    at_point,
    checked_grid,
    find_targets,
    in_words,
    nearest,
    settable,
    taken_name,
)
from jaxbandits.sweeps.planning.instance_groups import (
    Shelf,
    Variant,
    own_precision,
    shelved,
    stacked,
)
from jaxbandits.sweeps.planning.layout import Layout
from jaxbandits.sweeps.planning.limits import (
    require_few_cells,
    require_memory,
    require_within_limits,
)
from jaxbandits.sweeps.planning.oracle import differs_by_instance, require_rows_match
from jaxbandits.sweeps.planning.tasks import Question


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
    variant: str
    experiment: Experiment
    task: Task
    stream: Stream
    code: Fingerprint | None  # of the user's own code in the task
    form: int  # the same for tasks that differ only in their numbers
    varied: tuple[str, ...]  # the parts of the task whose numbers differ between cells
    proven: bool


def joined(cells: list[Cell], size: int) -> Cell:
    """Cells of one algorithm and form as a stack of `size`, with copies of the last to fill it.

    The axes of the grid say which parts of the task get a place for each cell. The cells at hand
    must not, since what lanes share can round differently.
    """
    first = cells[0]
    fields = "bandit", "valid", *first.varied
    parts = {x: stacked([getattr(cell.task, x) for cell in cells], size) for x in fields}
    data, numbers = stacked([(cell.stream.key_data, cell.stream.number) for cell in cells], size)
    stream = Stream(data, first.stream.generator, numbers)
    return first._replace(task=first.task.replace(**parts), stream=stream)


class CheckedSweep(NamedTuple):
    configuration: dict[str, Any]
    layout: Layout
    cells: dict[str, Cell]
    programs: Programs
    sources: Programs

    @classmethod
    def checked(
        cls,
        key: Array,
        algorithms: Any,
        instances: Any,
        experiment: Experiment,
        runs: int,
        grid: Any,
        stored: Any,
        allow_mixed: bool,
        edited: Sequence[str] = (),
    ) -> "CheckedSweep":
        """`stored` is the manifest of a store, if there is one already."""
        if is_traced([key, experiment.goal, algorithms, instances]):
            raise ValueError("sweep cannot run under jit or vmap; identify and minimize_regret can")
        key, goal, grid = checked_key(key), experiment.goal, checked_grid(grid)
        if goal is not None:
            require_goal(goal)
        strategies = {}
        for name, algorithm in _named("algorithms", algorithms).items():
            with blaming(f"algorithm {name!r}"):
                strategies[name] = experiment.strategy(algorithm)
        for name in edited:
            if name not in strategies:
                raise ValueError(f"replace names no algorithm: {name!r}{nearest(name, strategies)}")
        is_one = isinstance(instances, BaseBandit) or callable(instances)
        given = {"": instances} if is_one else _named("instances", instances)
        fields = {x: settable(y, goal, stops=experiment.stops) for x, y in strategies.items()}
        targets = find_targets(grid, fields, {x for y in given.values() for x in arguments_of(y)})
        made = list(generated(given, grid, len(strategies)))
        dtype = float_dtype([x.bandit for x in made])
        variants, shelves = shelved(made, dtype)
        settings = experiment.settings()
        layout = Layout(
            algorithms=list(strategies),
            **_instance_fields(variants, shelves, grid),
            grid=grid,
            goal_axes=[x for x, y in next(iter(targets.values())).items() if y[0] == "goal"],
            runs=whole_number("runs", runs, most=10**30),
            precision=dtype.name,
            delta=settings.get("delta"),
            top=None,
            times=settings.get("times"),
            cells=[],
            budget=settings.get("budget"),
        )
        require_memory(layout)
        require_within_limits(layout)

        settings |= {"key": key, "precision": dtype.name, "grid": sorted(grid)}
        if experiment.batch > 1:  # stores that were made before batches have no word of them
            settings["batch"] = experiment.batch
        bandits = {name: x.bandit for name, x in variants.items()}
        configuration = describe({"settings": settings, "instances": bandits})
        configuration["settings"] = Settled(configuration["settings"])
        configuration["instances"] = {x: Settled(y) for x, y in configuration["instances"].items()}
        source = np.asarray(jax.random.key_data(key)), str(jax.random.key_impl(key))
        streams = {name: Stream.of(*source, name) for name in layout.instances}
        order = {name: place for place, name in enumerate(variants)}
        found: dict[Any, Cell] = {}
        forms: dict[Any, int] = {}
        tracer, former = Tracer(), bool(experiment.stops and stored and not stored.layout.tests)
        for algorithm, own in targets.items():
            with blaming(f"algorithm {algorithm!r}"):
                for variant in made if labelled_fields(strategies[algorithm]) else ():
                    Labels.of(variant.bandit).require_agreement(strategies[algorithm])
                require_rows_match(strategies[algorithm], [x.bandit for x in made])
                numeric = {"strategy"} if differs_by_instance(strategies[algorithm]) else set()
            numeric |= {part for axis, (part, _) in own.items() if type(grid[axis][0]) is not str}
            varied = tuple(sorted({x if x == "goal" else "strategy" for x in numeric}))
            for shelf, *point in itertools.product(shelves, *(grid[axis] for axis in own)):
                values = dict(zip(own, point, strict=True))
                labels = {x: _labels(algorithm, variants[x], values) for x in shelf.names}
                with blaming(in_words(labels[shelf.names[0]])):
                    changes = {own[axis]: value for axis, value in values.items()}
                    asked = at_point(strategies[algorithm], goal, changes)
                question = Question(experiment, *asked, dtype, order, former)
                for tasks in question.tasks(shelf, labels):
                    places = (digest(describe(labels[name])) for name in tasks)
                    name, first = next(iter(tasks.items()))
                    with blaming(in_words(labels[name])), own_precision(first.bandit):
                        code = tracer.trace(algorithm, places, first)
                    common = code, forms.setdefault(form_of(first), len(forms)), varied
                    proofs = experiment.proven(list(tasks.values()))
                    for (name, task), proven in zip(tasks.items(), proofs, strict=True):
                        stream = streams[variants[name].instance]
                        parts = "", labels[name], name, experiment, task, stream
                        found[algorithm, name, *point] = Cell(*parts, *common, proven)

        # One at a time, so that an algorithm's description does not depend on the others.
        described = {name: describe(x) for name, x in strategies.items()}
        if former:
            tasks_of = {(place[0], cell.form): cell.task for place, cell in found.items()}
            described |= former_descriptions(strategies, tasks_of, stored.configuration)
        configuration["algorithms"] = described
        entries: dict[str, Any] = {"settings ": (settings, configuration["settings"])}
        for group, given in ("instances", bandits), ("algorithms", strategies):
            entries |= {f"{group} {x}": (given[x], y) for x, y in configuration[group].items()}
        sources = sources_of(entries)
        if stored:
            configuration = stored.recall(
                configuration, tracer.programs, sources, trust=allow_mixed
            )
        for name in edited:
            kept = stored and stored.has_algorithm(name, configuration, tracer.programs)
            if not kept and f"algorithms {name}" in sources and name in tracer.programs:
                # Some edits show only in the trace, and old chunks must not pass for new ones.
                traced = {"code": digest(tracer.programs[name])}
                configuration["algorithms"][name] = described[name] | traced
        typical = {cell.form: cell for cell in found.values()}
        wide = {form: given_dtype(cell.task.bandit) != dtype for form, cell in typical.items()}
        resolves = experiment.stops and not former
        named = {x: _named_cell(y, configuration, wide[y.form], resolves) for x, y in found.items()}
        layout = layout._replace(top=_longest_answer(found.values(), typical))
        for at, bandit in layout.places():
            point = [at[axis] for axis in targets[at["algorithm"]]]
            layout.cells.append(named[at["algorithm"], layout.variant_names[bandit], *point].name)
        cells = {cell.name: cell for cell in named.values()}
        study = cls(configuration, layout, cells, tracer.programs, sources)
        return study._replace(layout=layout._replace(tests=study.tests())) if resolves else study

    def tests(self) -> list[str]:
        """At each place of an identification."""
        return [self.cells[name].task.strategy.test for name in self.layout.cells]


def _instance_fields(
    variants: dict[str, Variant], shelves: list[Shelf], grid: dict[str, list[Any]]
) -> dict[str, Any]:
    """The part of the layout that says which bandit is where."""
    sizes: dict[str, int] = {}
    for names, bandit in shelves:
        sizes |= dict.fromkeys(names, bandit.problem.num_arms)
        # A store knows costs by their description, which for more arms is only a digest.
        if bandit.costs is not None and bandit.problem.num_arms > MOST_LISTED:
            raise ValueError(f"a sweep takes costs for at most {MOST_LISTED:,} arms")
    if "num_arms" in grid and any(
        x.values.get("num_arms") != sizes[x.name] for x in variants.values()
    ):
        raise taken_name("num_arms")
    own = {x.instance: x.values.keys() for x in variants.values()}
    axes = [axis for axis in grid if any(axis in taken for taken in own.values())]
    require_few_cells(len(own) * math.prod(len(grid[axis]) for axis in axes))
    names = [
        Variant(name, {x: y for x, y in zip(axes, point, strict=True) if x in own[name]}, None).name
        for name, *point in itertools.product(own, *(grid[axis] for axis in axes))
    ]
    fields = {"instances": list(own), "num_arms": [sizes[name] for name in names]}
    return fields | ({"instance_axes": axes, "variants": names} if axes else {})


def _labels(algorithm: str, variant: Variant, values: dict[str, Any]) -> dict[str, Any]:
    return {"algorithm": algorithm, "instance": variant.instance, **variant.values, **values}


def _longest_answer(cells: Iterable[Cell], typical: dict[int, Cell]) -> int | None:
    """Zeros pad the shorter ones, and would pass for arms unless the instance told the length."""
    known = {form: answer_length(cell.task) for form, cell in typical.items()}
    lengths = {(cell.variant, known[cell.form]) for cell in cells}
    if len(dict(lengths)) < len(lengths):
        raise ValueError("the grid changes the length of an answer; make a sweep for each length")
    return max(length for _, length in lengths) or None


def _named_cell(cell: Cell, configuration: dict[str, Any], widened: bool, resolves: bool) -> Cell:
    parts = [describe(cell.labels), configuration["settings"]]
    parts.append(configuration["algorithms"][cell.labels["algorithm"]])
    parts.append(configuration["instances"][cell.variant])
    if resolves and "threshold" not in parts[2]:
        # So that runs under two defaults are never pooled, even where a manifest was lost.
        parts.append([cell.task.strategy.test, cell.task.strategy.recommend])
    if widened:
        # So that runs made in float64 are never pooled with runs of the rounded instance.
        parts.append(describe(cell.task.bandit))
    return cell._replace(name=digest(parts, depth=1))


def _named(what: str, given: object) -> Mapping[str, Any]:
    if not isinstance(given, Mapping):
        raise TypeError(f'{what} must be a dict such as {{"name": ...}}, got {given!r:.60}')
    if not given:
        raise ValueError(f"{what} is empty")
    for name in given:
        if not isinstance(name, str) or not name or re.search("[\0\ud800-\udfff]", name):
            raise ValueError(f"the names of {what} must be text, got {name!r:.60}")
    return given

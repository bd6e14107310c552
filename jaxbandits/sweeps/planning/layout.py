"""The axes of a sweep's results, and the arrays that its chunks are gathered into."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from jaxbandits.sweeps.identity.description import as_json
from jaxbandits.sweeps.planning.experiments import Arrays

if TYPE_CHECKING:
    from xarray import Dataset

# Each variable's axes after `run`, and its type. None stands for the sweep's precision.
_IDENTIFICATION = {
    "stopping_time": ((), "int32"),
    "answer": (("member",), "int32"),
    "correct": ((), "bool"),
    "stopped": ((), "bool"),
    "pulls": (("arm",), "int32"),
}
_REGRET = {"regret": (("time",), None), "pulls": (("arm",), "int32")}
_FIXED_BUDGET = {
    "answer": (("time", "member"), "int32"),
    "correct": (("time",), "bool"),
    "simple_regret": (("time",), None),
    "pulls": (("arm",), "int32"),
}


class Chunk(NamedTuple):
    """The same consecutive runs of some cells."""

    cells: list[str]
    runs: range
    arrays: Arrays
    hardness: np.ndarray  # of each cell
    made_with: dict[str, Any]


class Layout(NamedTuple):
    """Plain data, kept in a store's manifest.

    A cell is one algorithm on one instance at one point of the grid. Points that differ only
    along axes that the algorithm has no field for are the same cell.
    """

    algorithms: list[str]
    instances: list[str]
    num_arms: list[int]  # of each of the `variant_names`
    grid: dict[str, list[Any]]
    goal_axes: list[str]  # those of the grid that change the goal
    runs: int
    precision: str
    delta: list[float] | None
    top: int | None  # the entries of an answer, unless it is one number
    times: list[int] | None
    cells: list[str]  # at each of the `places`
    # A store that needs any of these has format 3.
    budget: int | None = None
    instance_axes: list[str] | None = None  # those of the grid that change the instances
    variants: list[str] | None = None  # at each instance and point of those axes
    # At each of the `places`. An identification that lacks them is under the former defaults.
    tests: list[str] | None = None

    def as_data(self) -> dict[str, Any]:
        """Without the later fields that it has no use for, so that earlier releases can read it."""
        unused = {name for name in self._field_defaults if getattr(self, name) is None}
        return {name: value for name, value in self._asdict().items() if name not in unused}

    @property
    def format(self) -> int:
        if self.tests:
            return 4
        return 3 if self.as_data().keys() & self._field_defaults.keys() else 2

    @property
    def variant_axes(self) -> dict[str, int]:
        """The axes along which the bandit changes, with their lengths."""
        return {x: len(self.axes[x]) for x in ("instance", *(self.instance_axes or ()))}

    @property
    def variant_names(self) -> list[str]:
        """What the configuration calls the bandit at each place along the `variant_axes`."""
        return self.variants or self.instances

    @property
    def axes(self) -> dict[str, list[Any]]:
        return {"algorithm": self.algorithms, "instance": self.instances, **self.grid}

    @property
    def size(self) -> int:
        return math.prod(map(len, self.axes.values()))

    def places(self) -> Iterator[tuple[int, ...]]:
        return itertools.product(*(range(len(labels)) for labels in self.axes.values()))

    def variables(self) -> dict[str, tuple[dict[str, int], np.dtype]]:
        """For each array of a chunk, its axes with their lengths in the results, and its type."""
        first = {"run": self.runs}
        first = {"delta": len(self.delta), **first} if self.delta else first
        later = {"arm": max(self.num_arms), "time": len(self.times or ()), "member": self.top or 0}
        kinds: Any = _IDENTIFICATION if self.delta else _FIXED_BUDGET if self.budget else _REGRET
        return {
            name: (
                first | {x: later[x] for x in axes if later[x]},
                np.dtype(kind or self.precision),
            )
            for name, (axes, kind) in kinds.items()
        }

    @property
    def bytes_per_run(self) -> int:
        parts = self._replace(runs=1).variables().values()
        return sum(math.prod(axes.values()) * kind.itemsize for axes, kind in parts)

    @property
    def nbytes(self) -> int:
        return (self.size * self.bytes_per_run + 4) * self.runs

    @property
    def hardness_name(self) -> str | None:
        """The constant of the lower bound. A fixed budget has none."""
        if self.budget:
            return None
        return "characteristic_time" if self.delta else "lai_robbins_constant"

    def covers(self, other: "Layout") -> bool:
        return self.runs >= other.runs and set(self.cells) >= set(other.cells)


class Results:
    """The arrays of a layout, filled a chunk at a time."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self.places = defaultdict(list)
        for cell, place in zip(layout.cells, layout.places(), strict=True):
            self.places[cell].append(place)
        self.filled: dict[str, list[range]] = {cell: [] for cell in self.places}
        self.left_out = False  # whether some stored runs have no place
        self.hardness: dict[str, float] = {}
        self.made_with: dict[str, set[Any]] = defaultdict(set)
        self.tile_widths: dict[str, set[int]] = defaultdict(set)  # of each variant
        shape = [len(labels) for labels in layout.axes.values()]
        self.proven = np.zeros(shape, bool)
        # Zeros pad the pulls and answers of instances with fewer arms.
        self.arrays = {
            name: np.zeros([*shape, *axes.values()], kind)
            for name, (axes, kind) in layout.variables().items()
        }

    def add(self, chunk: Chunk) -> None:
        """Takes what it has a place for."""
        runs = range(chunk.runs.start, min(chunk.runs.stop, self.layout.runs))
        known = {row: cell for row, cell in enumerate(chunk.cells) if cell in self.places}
        self.left_out |= len(known) < len(chunk.cells) or runs != chunk.runs
        if not known:
            return
        rows, *places = np.array([(row, *x) for row in known for x in self.places[known[row]]]).T
        deltas = (slice(None),) if self.layout.delta else ()
        for name, array in self.arrays.items():
            part = chunk.arrays[name][(rows, *deltas, slice(len(runs)))]
            later = map(slice, part.shape[2 + len(deltas) :])
            array[(*places, *deltas, slice(runs.start, runs.stop), *later)] = part
        if self.layout.delta:
            self.proven[tuple(places)] = chunk.arrays["proven"][rows]
        along, names = self.layout.variant_axes, self.layout.variant_names
        own = [x for axis, x in zip(self.layout.axes, places, strict=True) if axis in along]
        for variant in set(np.ravel_multi_index(own, tuple(along.values())).tolist()):
            self.tile_widths[names[variant]].add(chunk.made_with["tile_width"])
        for row, cell in known.items():
            self.filled[cell].append(runs)
            self.hardness[cell] = float(chunk.hardness[row])
        for name, value in chunk.made_with.items():
            self.made_with[name].add(value)

    def gaps(self, cell: str) -> list[range]:
        """The runs that the cell lacks. Two writers can leave chunks that overlap."""
        gaps, reached = [], 0
        for runs in sorted(self.filled[cell], key=lambda runs: runs.start):
            gaps.append(range(reached, runs.start))
            reached = max(reached, runs.stop)
        return [gap for gap in (*gaps, range(reached, self.layout.runs)) if gap]

    def missing(self) -> dict[str, list[range]]:
        return {cell: gaps for cell in self.filled if (gaps := self.gaps(cell))}

    @property
    def complete_runs(self) -> int:
        """How many of the first runs every cell has."""
        starts = [gaps[0].start for gaps in self.missing().values()]
        return min(starts, default=self.layout.runs)

    def _spending(self, described: dict[str, Any]) -> np.ndarray | None:
        """The cost of each run, if some instance has costs. A pull of another costs 1."""
        layout, pulls = self.layout, self.arrays["pulls"]
        given = [described[name].get("costs") for name in layout.variant_names]
        if not any(given):
            return None
        costs = np.ones((len(given), max(layout.num_arms)))
        for row, own in zip(costs, given, strict=True):
            row[: len(own or ())] = own or ()
        shape = [layout.variant_axes.get(axis, 1) for axis in layout.axes]
        return np.einsum("...drk,...k->...dr", pulls, costs.reshape(*shape, -1))

    def dataset(self, configuration: dict[str, Any]) -> "Dataset":
        import xarray

        layout, axes = self.layout, list(self.layout.axes)
        variables: dict[str, Any] = {
            name: ([*axes, *later], self.arrays[name])
            for name, (later, _) in layout.variables().items()
        }
        constants = np.reshape([self.hardness[cell] for cell in layout.cells], self.proven.shape)
        constant = xarray.Variable(axes, constants)
        along = layout.variant_axes
        shared = {axis: 0 for axis in axes if axis not in (*along, *layout.goal_axes)}
        if layout.hardness_name:
            variables[layout.hardness_name] = constant.isel(shared)
        coordinates: dict[str, Any] = layout.axes | {
            "run": np.arange(layout.runs, dtype=np.int32),
            "arm": np.arange(max(layout.num_arms)),
        }
        # An axis of the grid has that name only if its values are the numbers of arms.
        sizes = np.reshape(layout.num_arms, tuple(along.values()))
        coordinates.setdefault("num_arms", (list(along), sizes))
        if layout.tests:
            coordinates["test"] = axes, np.reshape(layout.tests, self.proven.shape)
        if layout.delta:
            variables["proven"], coordinates["delta"] = (axes, self.proven), layout.delta
            if (spent := self._spending(configuration["instances"])) is not None:
                variables["cost"] = variables["stopping_time"][0], spent
        else:
            coordinates["time"] = layout.times
        attributes = {
            name: ", ".join(map(str, sorted(values))) for name, values in self.made_with.items()
        }
        attributes |= {
            "precision": layout.precision,
            "configuration": as_json(configuration, depth=2),
        }
        data = xarray.Dataset(variables, coordinates, attributes)
        data = data.transpose("algorithm", "instance", "delta", ..., missing_dims="ignore")
        return data.isel(run=slice(self.complete_runs))

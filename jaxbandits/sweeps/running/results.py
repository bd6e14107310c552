"""The arrays that a sweep's chunks are gathered into, and their dataset."""

from collections import defaultdict
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from jaxbandits.sweeps.identity.description import as_json
from jaxbandits.sweeps.planning.experiments import Arrays
from jaxbandits.sweeps.planning.layout import Layout

if TYPE_CHECKING:
    from xarray import Dataset


class Chunk(NamedTuple):
    """The same consecutive runs of some cells."""

    cells: list[str]
    runs: range
    arrays: Arrays
    hardness: np.ndarray  # of each cell
    made_with: dict[str, Any]


class Results:
    """The arrays of a layout, filled a chunk at a time."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self.places, self.variants = defaultdict(list), {}  # of each cell
        everywhere = zip(layout.cells, np.ndindex(layout.shape), layout.places(), strict=True)
        for cell, place, (_, bandit) in everywhere:
            self.places[cell].append(place)
            self.variants[cell] = layout.variant_names[bandit]
        self.filled: dict[str, list[range]] = {cell: [] for cell in self.places}
        self.left_out = False  # whether some stored runs have no place
        self.hardness: dict[str, float] = {}
        self.made_with: dict[str, set[Any]] = defaultdict(set)
        self.tile_widths: dict[str, set[int]] = defaultdict(set)  # of each variant
        self.proven = np.zeros(layout.shape, bool)
        # Zeros pad the pulls and answers of instances with fewer arms.
        self.arrays = {
            name: np.zeros([*layout.shape, *axes.values()], kind)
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
        for row, cell in known.items():
            self.tile_widths[self.variants[cell]].add(chunk.made_with["tile_width"])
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
        constants = np.reshape([self.hardness[cell] for cell in layout.cells], layout.shape)
        along = layout.variant_axes
        shared = {axis: 0 for axis in axes if axis not in (*along, *layout.goal_axes)}
        if layout.hardness_name:
            variables[layout.hardness_name] = xarray.Variable(axes, constants).isel(shared)
        coordinates: dict[str, Any] = layout.axes | {
            "run": np.arange(layout.runs, dtype=np.int32),
            "arm": np.arange(max(layout.num_arms)),
        }
        # An axis of the grid has that name only if its values are the numbers of arms.
        sizes = np.reshape(layout.num_arms, tuple(along.values()))
        coordinates.setdefault("num_arms", (list(along), sizes))
        if layout.tests:
            coordinates["test"] = axes, np.reshape(layout.tests, layout.shape)
        if layout.delta:
            variables["proven"], coordinates["delta"] = (axes, self.proven), layout.delta
            if (spent := self._spending(configuration["instances"])) is not None:
                variables["cost"] = variables["stopping_time"][0], spent
        else:
            coordinates["time"] = layout.times
        attributes = {x: ", ".join(map(str, sorted(y))) for x, y in self.made_with.items()}
        attributes.update(precision=layout.precision, configuration=as_json(configuration, depth=2))
        data = xarray.Dataset(variables, coordinates, attributes)
        data = data.transpose("algorithm", "instance", "delta", ..., missing_dims="ignore")
        return data.isel(run=slice(self.complete_runs))

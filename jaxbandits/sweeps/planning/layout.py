"""The axes of a sweep's results, and the cell at each place."""

import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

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
    def shape(self) -> tuple[int, ...]:
        return tuple(map(len, self.axes.values()))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def places(self) -> Iterator[tuple[dict[str, Any], int]]:
        """The labels of each, and the index of its bandit among the `variant_names`."""
        axes, along = self.axes, self.variant_axes
        bandits = {x: i for i, x in enumerate(itertools.product(*(axes[axis] for axis in along)))}
        for labels in itertools.product(*axes.values()):
            at = dict(zip(axes, labels, strict=True))
            yield at, bandits[tuple(at[axis] for axis in along)]

    def variables(self) -> dict[str, tuple[dict[str, int], np.dtype]]:
        """For each array of a chunk, its axes with their lengths in the results, and its type."""
        first = {"run": self.runs}
        first = {"delta": len(self.delta), **first} if self.delta else first
        later = {"arm": max(self.num_arms), "time": len(self.times or ()), "member": self.top or 0}
        kinds: Any = _IDENTIFICATION if self.delta else _FIXED_BUDGET if self.budget else _REGRET
        return {
            name: (first | {x: later[x] for x in own if later[x]}, np.dtype(kind or self.precision))
            for name, (own, kind) in kinds.items()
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

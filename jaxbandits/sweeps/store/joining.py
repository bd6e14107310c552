"""One layout for the studies of two calls, where together they fill a table."""

import itertools
import math
from typing import Any

from jaxbandits.sweeps.planning.layout import Layout


def joined(old: Layout, new: Layout) -> Layout:
    """With the runs that both have. If some combination of labels is in neither, it is `new`."""
    if new.covers(old):
        return new
    if old.covers(new):
        return old
    axes = {x: list(dict.fromkeys([*old.axes[x], *new.axes[x]])) for x in old.axes}
    known = _by_labels(old, list(axes)) | _by_labels(new, list(axes))
    if len(known) < math.prod(map(len, axes.values())):
        return new
    cells, tests, _ = zip(*(known[x] for x in itertools.product(*axes.values())), strict=True)
    varying = [x for x in old.grid if x in {*old.variant_axes, *new.variant_axes}]
    own = [list(axes).index(axis) for axis in ("instance", *varying)]
    bandits = {tuple(labels[x] for x in own): found[2] for labels, found in known.items()}
    points = itertools.product(*(axes[axis] for axis in ("instance", *varying)))
    names, sizes = zip(*(bandits[point] for point in points), strict=True)
    return new._replace(
        algorithms=axes["algorithm"],
        instances=axes["instance"],
        num_arms=list(sizes),
        grid={axis: axes[axis] for axis in old.grid},
        runs=min(old.runs, new.runs),
        top=max(old.top or 0, new.top or 0) or None,
        cells=list(cells),
        instance_axes=varying or None,
        variants=list(names) if varying else None,
        tests=new.tests and list(tests),
    )


def _by_labels(layout: Layout, order: list[str]) -> dict[tuple[Any, ...], tuple[Any, ...]]:
    """Each place's cell, its test, and the name and size of its bandit."""
    bandits = list(zip(layout.variant_names, layout.num_arms, strict=True))
    tests = layout.tests or [""] * layout.size
    return {
        tuple(at[axis] for axis in order): (cell, test, bandits[bandit])
        for (at, bandit), cell, test in zip(layout.places(), layout.cells, tests, strict=True)
    }

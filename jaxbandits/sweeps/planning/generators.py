"""Instances given as functions, which are called at each point of the grid."""

import inspect
import itertools
import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from jaxbandits.models.checks import checked_bandit
from jaxbandits.numerics.tracing.checks import blaming
from jaxbandits.sweeps.planning.grid import in_words
from jaxbandits.sweeps.planning.instance_groups import Variant
from jaxbandits.sweeps.planning.limits import require_few_cells


def arguments_of(instance: Any) -> list[str]:
    """Those that a grid can set."""
    found = inspect.signature(instance).parameters.values() if callable(instance) else ()
    return [x.name for x in found if x.kind in (x.POSITIONAL_OR_KEYWORD, x.KEYWORD_ONLY)]


def axes_of(instance: Any, axes: Any) -> dict[str, str]:
    """The axes that set arguments of an instance's function, each with its argument."""
    known = arguments_of(instance)
    found = {x: name for x in axes if (name := x.removeprefix("instance.")) in known}
    for axis, name in found.items():
        if axis != name and name in found:
            raise ValueError(f"two axes of the grid set {axis}")
    return found


def generated(
    given: Mapping[str, Any], grid: Mapping[str, list[Any]], algorithms: int
) -> Iterator[Variant]:
    """Each bandit or stack as it is, and what each function gives for its axes of the grid."""
    places = algorithms * math.prod(map(len, grid.values()))
    for name, instance in given.items():
        if not callable(instance):
            yield Variant(name, {}, instance)
            continue
        axes, shapes = axes_of(instance, grid), set()
        for point in itertools.product(*(grid[axis] for axis in axes)):
            values = dict(zip(axes, point, strict=True))
            with blaming(in_words({"instance": name or "0", **values})):
                bandit = instance(**{axes[axis]: value for axis, value in values.items()})
                shapes.add(shape := checked_bandit(bandit, np.float64)[0].batch_shape)
                if len(shapes) > 1:
                    raise ValueError("the grid must not change the number of instances")
            require_few_cells(places * math.prod(shape))
            yield Variant(name, values, bandit)

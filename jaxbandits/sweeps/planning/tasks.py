"""The checked task of each instance on a shelf, for one algorithm at one point of the grid."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxbandits.allocation.precision import which_need_float64
from jaxbandits.models.bandit import BaseBandit
from jaxbandits.models.checks import checked_bandit
from jaxbandits.numerics.tracing.checks import blaming
from jaxbandits.numerics.tracing.pytrees import unstack
from jaxbandits.rules.strategy import Strategy
from jaxbandits.sweeps.planning.experiments import Experiment
from jaxbandits.sweeps.planning.former_defaults import former_task
from jaxbandits.sweeps.planning.grid import in_words
from jaxbandits.sweeps.planning.instance_groups import Shelf, members, own_precision
from jaxbandits.sweeps.planning.oracle import differs_by_instance, playing_on


class Question(NamedTuple):
    """All of a task but its bandit."""

    experiment: Experiment
    strategy: Strategy
    goal: Any
    dtype: Any
    order: dict[str, int]  # the place of each variant in the sweep
    former: bool  # whether the defaults are those of an old store

    def tasks(self, shelf: Shelf, labels: dict[str, Any]) -> list[dict[str, Any]]:
        """The task of each variant by name, in groups of one form."""
        bandits = [shelf.bandit]
        if shelf.bandit.batch_shape:
            # If the stack fails, its members are tried in turn, so that the error names one.
            with contextlib.suppress(ValueError, TypeError, OverflowError):
                return list(self._by_precision(shelf))
            bandits = list(members(shelf.bandit))
        found: list[dict[str, Any]] = []
        for name, bandit in zip(shelf.names, bandits, strict=True):
            with blaming(in_words(labels[name])):
                found += self._by_precision(Shelf([name], bandit))
        return found

    def _by_precision(self, shelf: Shelf) -> Iterator[dict[str, Any]]:
        names = np.array(shelf.names, object)
        wide = which_need_float64(shelf.bandit, self.goal, self.experiment.most_pulls)
        wide = np.broadcast_to(wide, len(names))
        for chosen, precision in (~wide, self.dtype), (wide, np.float64):
            if chosen.any():
                bandit = unstack(shelf.bandit, chosen) if shelf.bandit.batch_shape else shelf.bandit
                own = names[chosen].tolist()
                tasks = self._checked(checked_bandit(bandit, precision)[0], own)
                yield dict(zip(own, tasks, strict=True))

    def _checked(self, bandit: BaseBandit, names: list[str]) -> list[Any]:
        places = [self.order[name] for name in names]
        with own_precision(bandit):
            strategy = playing_on(self.strategy, bandit, self.goal, names, places)
            check = functools.partial(self.experiment.task, bandit=bandit, goal=self.goal)
            task = jax.device_get(former_task(check, strategy) if self.former else check(strategy))
        if not bandit.batch_shape:
            return [task]
        if differs_by_instance(self.strategy):
            return [unstack(task, index, task.axes()) for index in range(len(names))]
        own = members((task.bandit, task.valid))
        return [task.replace(bandit=member, valid=valid) for member, valid in own]

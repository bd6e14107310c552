"""Mean rewards under which errors are common, and the likelihood of a run under each.

A run errs when its rewards make a wrong answer look right by a wide margin. That may happen at any
time, and the earlier it does, the wider the margin must be, so no single alternative covers it.
"""

import itertools
from typing import Any, NamedTuple, Self

import jax
import numpy as np

from jaxbandits.families import Family
from jaxbandits.numerics.tracing.programs import Program
from jaxbandits.numerics.tracing.pytrees import Numeric
from jaxbandits.simulation.task import Task
from jaxbandits.tuning.rare.geometry import Geometry


class Proposals(NamedTuple):
    """Makes rows of mean rewards, (proposal, arm), for one instance."""

    family: Any
    means: np.ndarray
    stds: np.ndarray
    geometry: Geometry
    wrong: np.ndarray  # the wrong answers, or for `TopM` arms, the best of them first

    @classmethod
    def of(cls, task: Task) -> Self:
        geometry = Geometry.of(task.bandit, task.goal)
        family, means = task.bandit.problem.family, np.asarray(task.bandit.means)
        ranking = geometry.ranking(geometry.parameter)
        correct = np.asarray(task.goal.correct_answers(task.bandit.values))
        stds = np.sqrt(np.asarray(family.variance(means), np.float64))
        return cls(family, means, stds, geometry, ranking[~correct[ranking]])

    def closest(self, times: np.ndarray, levels: np.ndarray) -> np.ndarray:
        """For each time, the closest means at which even pulls confirm a wrong answer by then.

        The wrong answers take turns. Distances are those of Gaussian arms of the same variances.
        """
        geometry, noisy = self.geometry, self.stds > 0
        arms = geometry.arms[noisy] / self.stds[noisy, None]
        # Moving the noisy arms' means by `stds * u` moves the parameter by `to_parameter @ u`.
        to_parameter, ranking = np.linalg.pinv(arms), geometry.ranking(geometry.parameter)
        moves = np.zeros((len(times), len(self.means)))
        for move, time, level, wrong in zip(moves, times, levels, itertools.cycle(self.wrong)):
            inside = np.append(ranking[: geometry.size - 1], wrong)
            pairs = np.array(list(itertools.product(inside, np.setdiff1d(ranking, inside))))
            directions = geometry.directions(*pairs.T)
            rows = directions @ to_parameter
            widths = np.linalg.norm(rows, axis=1) * np.sqrt(2 * level * len(self.means) / time)
            lacking = widths - directions @ geometry.parameter - geometry.slack
            move[noisy] = self.stds[noisy] * _shortest(rows, lacking)
        return self._within_range(moves)

    def estimated(self, pulls: np.ndarray, surpluses: np.ndarray) -> np.ndarray:
        """The means that best fit each run, from its pulls and its rewards less their means."""
        roots, arms = np.sqrt(pulls), self.geometry.arms
        targets = surpluses / np.maximum(roots, 1)
        fits = [
            np.linalg.lstsq(r[:, None] * arms, y)[0] for r, y in zip(roots, targets, strict=True)
        ]
        return self._within_range(np.array(fits) @ arms.T)

    def weights(self, mixture: np.ndarray, pulls: np.ndarray, surpluses: np.ndarray) -> np.ndarray:
        """Each run's likelihood under the true means, over that under an even mixture of rows.

        In an exponential family the log ratio of two laws is affine in the reward. It is
        −d(μ, λ) at the reward μ and d(λ, μ) at the reward λ, which fixes it.
        """
        there, back = np.asarray(_divergences(self.family, self.means, mixture), np.float64)
        moves = mixture.astype(np.float64) - self.means
        slopes = (there + back) / np.where(moves == 0, 1, moves)
        log_ratios = surpluses @ slopes.T - pulls @ there.T
        return len(mixture) * np.exp(-np.logaddexp.reduce(log_ratios, axis=1))

    def _within_range(self, moves: np.ndarray) -> np.ndarray:
        """Means short of the ends of the range, so that every reward stays possible."""
        room = [0.98 * (end - self.means) for end in (self.family.lowest, self.family.highest)]
        moves = np.where(self.stds > 0, moves.clip(*room), 0)
        return (self.means + moves).astype(self.means.dtype)


@Program
def _divergences(family: Family, means: Numeric, others: Any) -> tuple[jax.Array, jax.Array]:
    return family.kl(means, others), family.kl(others, means)


def _shortest(rows: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    """The shortest u with rows @ u ≥ bounds, or 0 if there is none (Lawson and Hanson's LDP)."""
    from scipy import optimize  # slow to import, and most programs never get here

    system, target = np.vstack([rows.T, bounds]), np.eye(rows.shape[1] + 1)[-1]
    residual = system @ optimize.nnls(system, target)[0] - target
    return -residual[:-1] / residual[-1] if residual[-1] < -1e-12 else 0 * residual[:-1]

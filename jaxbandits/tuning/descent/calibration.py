"""The hard calibration: the lowest shift of a threshold that fresh runs show to be safe.

Shifts are fixed before the runs are made, and tested from the highest down until one fails. An
unsafe shift is then chosen only if the first unsafe one passes its test, so neither the number of
shifts nor the number of instances weakens the bound (fixed-sequence testing).
"""

import bisect
import dataclasses
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from jax import Array

from jaxbandits.models.problem import BaseProblem
from jaxbandits.numerics.random.binomial import failure_bound, trials_needed
from jaxbandits.tuning.calibrated import Calibrated
from jaxbandits.tuning.trials.instance_set import InstanceSet, Tally, ignores_threshold, stream

# The shifts tried around a guess, as shares of the threshold's height. Pulls change by as much.
_OFFSETS = np.linspace(0.125, -0.0625, 16)
_ATTEMPTS = 6


@dataclasses.dataclass(frozen=True)
class Standard:
    """What a calibrated threshold must show at one δ."""

    delta: float
    margin: float
    runs: int  # on each instance
    risk: float  # the chance allowed that the calibration is wrong
    pooled: int  # how many instances share one error rate: 1 for the worst, or all for the average

    def most_failures(self, attempt: int = 0) -> int:
        """The most failures that pass, or −1. Each attempt spends half the risk that is left.

        A pooled count is not binomial, but its lower tail is lighter (Hoeffding 1956).
        """
        trials, risk = self.runs * self.pooled, self.risk / 2 ** (attempt + 1)
        limit = self.delta * (1 - self.margin)
        return bisect.bisect(range(trials), limit, key=lambda k: failure_bound(k, trials, risk)) - 1

    def aim(self) -> float:
        """The error rate that just passes."""
        if self.most_failures() < 0:
            needed = trials_needed(self.delta * (1 - self.margin), self.risk / 2)
            raise ValueError(
                f"{self.runs:,} calibration runs are too few for delta={self.delta:g}: even with "
                f"no error it takes {-(-needed // self.pooled):,}; raise calibration_runs, "
                "which fit_threshold takes"
            )
        return (self.most_failures() + 0.5) / (self.runs * self.pooled)

    def passes(self, counts: Tally, attempt: int) -> bool:
        failures = counts.failures.sum() if self.pooled > 1 else counts.failures.max()
        return failures <= self.most_failures(attempt)


class _ByShift(NamedTuple):
    """Takes a shift in place of ln(1/δ), so that one trajectory serves every shift."""

    base: Any
    log_inverse_delta: Any

    def __call__(self, pulls: Array, shift: Array, problem: BaseProblem, goal: Any) -> Array:
        return self.base(pulls, self.log_inverse_delta.astype(shift.dtype), problem, goal) + shift


def calibrate(
    key: Array,
    instance_set: InstanceSet,
    base: Any,
    standard: Standard,
    guess: float,
    height: float,
) -> tuple[float, Tally]:
    """The lowest shift found safe, and its runs. Shifted by `guess`, it is `height` high."""
    found, level = None, -np.log(standard.delta)
    shifts = guess + max(height, 0.5) * _OFFSETS
    for attempt in range(_ATTEMPTS):
        passed, own = 0, stream(key, attempt)
        for counts in _tallies(own, instance_set, base, level, shifts, standard.runs):
            if not standard.passes(counts, attempt):
                break
            if found is None or shifts[passed] < found[0]:
                found = float(shifts[passed]), counts
            passed += 1
        # A threshold that is 0 already cannot be lowered.
        too_high = passed == len(shifts) and shifts[-1] > guess - height
        if found is not None and not too_high:
            return found
        if not standard.passes(counts._replace(errors=0 * counts.errors), 0):
            raise ValueError(
                f"up to {counts.cut_off.max():,.0f} of {standard.runs:,} runs on an instance were "
                "cut off, and a calibration counts them as errors; raise max_pulls"
            )
        # The guess was off, so the next shifts begin where these ended, and spread twice as far.
        spread = 2 * (shifts - shifts[0])
        shifts = shifts[-1] + spread if too_high else shifts[0] + spread - spread[-1]
    if found is None:
        raise ValueError(
            f"no shift of the threshold brought the error below delta={standard.delta:g}; "
            "raise calibration_runs, or check that the algorithm stops by this threshold"
        )
    return found


def _tallies(
    key: Array, instance_set: InstanceSet, base: Any, level: Any, shifts: np.ndarray, runs: int
) -> Iterator[Tally]:
    if ignores_threshold(instance_set.first):
        by_shift: Any = _ByShift(base, np.asarray(level))
        counts = instance_set.under(by_shift, shifts).tally(key, runs)
        yield from (Tally(*np.array(counts)[..., [column]]) for column in range(len(shifts)))
    else:
        for shift in shifts:
            shifted = Calibrated(base, np.array([level]), np.array([shift]))
            yield instance_set.under(shifted, [level]).tally(key, runs)

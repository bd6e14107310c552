"""The threshold that a fit returns."""

import dataclasses
import json
from typing import Any, ClassVar, Self

import jax.numpy as jnp
from jax import Array

from jaxbandits.models.problem import BaseProblem
from jaxbandits.numerics.tracing.checks import Valid, require_finite
from jaxbandits.numerics.tracing.pytrees import Numeric, float_dtype, pytree, static
from jaxbandits.stopping.thresholds import Threshold, as_threshold
from jaxbandits.tuning.json_values import from_data, is_known


@pytree
class Calibrated(Threshold):
    """A threshold plus a shift for each δ, found by simulation on some instances. Never proven.

    Between the δ it was calibrated for, the shift is interpolated in ln(1/δ). Beyond them, it is
    the threshold at the nearest one plus the difference in ln(1/δ). Neither has been checked.

    Attributes:
        base: The threshold that was fitted, with its learned numbers.
        shifts: What is added to it, for each δ from the largest to the smallest.
        label: "calibrated".
        calibration: How it was made, as a dict of plain data: the δ, algorithm, runs and results.
        instances: The bandits or stacks it was fitted on, by name; "" if there were no names.
            Of a function's it keeps eight.
        goal: The goal it was fitted for. A goal or model of your own is a dict that describes it.
    """

    base: Any
    log_inverse_deltas: Numeric
    shifts: Numeric
    _calibration: str = static(default="{}", repr=False)  # as JSON, which can be hashed

    label: ClassVar[str] = "calibrated"

    def __call__(
        self, pulls: Array, log_inverse_delta: Numeric, problem: BaseProblem, goal: Any
    ) -> Array:
        dtype = float_dtype(log_inverse_delta)
        level, known, shifts = (
            jnp.asarray(x, dtype) for x in (log_inverse_delta, self.log_inverse_deltas, self.shifts)
        )
        nearest = jnp.clip(level, known[0], known[-1])
        # Interpolation as a sum of ramps has no search in it, so XLA fuses it.
        ramps = jnp.clip((nearest - known[:-1]) / (known[1:] - known[:-1]), 0, 1)
        shift = shifts[0] + (ramps * (shifts[1:] - shifts[:-1])).sum()
        return self.base(pulls, nearest, problem, goal) + (shift + (level - nearest))

    @property
    def calibration(self) -> dict[str, Any]:
        return json.loads(self._calibration)

    @property
    def instances(self) -> dict[str, Any]:
        return {own["name"]: _rebuilt(own["bandit"]) for own in self.calibration["instances"]}

    @property
    def goal(self) -> Any:
        return _rebuilt(self.calibration["goal"])

    @property
    def uncalibrated(self) -> Any:
        return self.base

    def check(self, problem: Any) -> Valid:
        valid = require_finite("shifts", self.shifts)
        return valid & as_threshold(self.base).check(problem)

    def for_use(self, use: str) -> Self:
        base = as_threshold(self.base).for_use(use)
        # Without their static labels, all calibrations of one formula share a compiled program.
        return dataclasses.replace(self, base=base, _calibration="{}")


def _rebuilt(data: object) -> Any:
    return from_data(data) if is_known(data) else data

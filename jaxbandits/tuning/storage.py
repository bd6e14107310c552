"""Fitted thresholds as JSON files.

A file holds only names and numbers, and reading it runs none of its content.

Every release reads version 1, and refuses a version newer than it knows. An object is written as
its class's name under `type`, and its public fields. Infinities are the strings "inf" and "-inf". A
calibrated threshold has these keys:

- `format`, `version`, `label`: "jaxbandits-threshold", 1 and "calibrated".
- `base`: a threshold of the library, or `{"type": "custom", "name": …, "leaves": {path: numbers}}`.
- `shifts`: what is added to `base`, for each of `calibration.deltas`.
- `check`: `levels` as (delta, pulls), the threshold floored at 0 on the first instance when every
  arm has each of `pulls_per_arm`. Loading recomputes them, and refuses a difference above 0.001 +
  0.1%, which catches a wrong `like=`.
- `calibration`: `deltas`, in decreasing order; `instances`, a list of `{"name": …, "bandit": …}`;
  `goal`; `algorithm`, with `stopping`, `recommend` and a description of `sampling`; the settings
  `error`, `margin`, `confidence`, `runs` and `max_pulls`; and the results `errors`, `cut_off` and
  `mean_stopping_time`, as (instance, delta).

With L = ln(1/δ), and L′ the nearest value within the calibrated range, the threshold is `base` at
L′, plus the shift interpolated linearly at L′, plus L − L′.

An `EValue` is `{"format": "jaxbandits-e-value", "version": 1, "threshold": {"type": "EValue", …}}`.
"""

import json
import os
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxbandits.goals import log_inverse
from jaxbandits.models.checks import checked_with_goal
from jaxbandits.numerics.tracing.checks import require
from jaxbandits.numerics.tracing.pytrees import float_dtype, unstack
from jaxbandits.stopping.defaults import checked_threshold
from jaxbandits.stopping.e_values.e_value import EValue
from jaxbandits.stopping.thresholds import AnyThreshold, as_threshold
from jaxbandits.tuning.calibrated import Calibrated
from jaxbandits.tuning.json_values import THRESHOLDS, from_data, to_data

_FORMAT, _VERSION = "jaxbandits-threshold", 1
_PROVEN_FORMAT = "jaxbandits-e-value"
_CHECKED_PULLS = [1, 10, 100, 1000, 10_000]
# Wide enough for a file made in one precision to be read in the other.
_TOLERANCE = 1e-3


def save_threshold(threshold: Calibrated | EValue, path: str | os.PathLike[str]) -> None:
    """Writes a fitted threshold as JSON: an `EValue`, or a calibrated one with its instances."""
    if type(threshold) is EValue:
        threshold.check(None)
        document = {"format": _PROVEN_FORMAT, "version": _VERSION, "threshold": to_data(threshold)}
    elif isinstance(threshold, Calibrated) and threshold.calibration:
        document = _calibrated_document(threshold)
    else:
        raise TypeError(
            "threshold must be the .threshold of a fit_threshold or a fit_proven, got "
            f"{type(threshold).__name__}"
        )
    Path(path).write_text(json.dumps(document, indent=2, allow_nan=False) + "\n", encoding="utf-8")


def _calibrated_document(threshold: Calibrated) -> dict[str, Any]:
    base = threshold.base
    if type(base) in THRESHOLDS.values():
        described = to_data(base)
    else:
        leaves = {name: to_data(leaf) for name, leaf in _named_leaves(base).items()}
        described = {"type": "custom", "name": _name(base), "leaves": leaves}
    levels = to_data(_levels(threshold, _CHECKED_PULLS))
    return {
        "format": _FORMAT,
        "version": _VERSION,
        "label": threshold.label,
        "base": described,
        "shifts": to_data(threshold.shifts),
        "check": {"pulls_per_arm": _CHECKED_PULLS, "levels": levels},
        "calibration": threshold.calibration,
    }


def load_threshold(path: str | os.PathLike[str], *, like: Any = None) -> Calibrated:
    """Reads a file of `save_threshold`, and checks that it still gives the levels saved with it.

    The file of an `EValue` gives that instead, once its parameters are checked.

    Args:
        path: The file.
        like: Needed if the threshold's formula is your own, since a file holds no code: a
            threshold of the same form, such as the one the fit started from. It gets the saved
            numbers.
    """
    try:
        return _from_document(json.loads(Path(path).read_text(encoding="utf-8")), like)
    except KeyError as error:
        raise ValueError(f"cannot load a threshold from {path}: {error} is missing") from None
    except (ValueError, TypeError, AttributeError, IndexError) as error:
        raise ValueError(f"cannot load a threshold from {path}: {error}") from None


def _from_document(document: Any, like: Any) -> Any:
    if not isinstance(document, dict) or document.get("format") not in (_FORMAT, _PROVEN_FORMAT):
        raise ValueError(f'its "format" is not "{_FORMAT}"')
    if document["version"] != _VERSION:
        raise ValueError(
            f"it is in version {document['version']!r} of the format, and this jaxbandits reads "
            f"version {_VERSION}"
        )
    if document["format"] == _PROVEN_FORMAT:
        fields = {name: from_data(x) for name, x in document["threshold"].items() if name != "type"}
        EValue(**fields).check(None)
        return EValue(**fields)
    if document["label"] != Calibrated.label:
        raise ValueError(f'its "label" must be "{Calibrated.label}", got {document["label"]!r}')
    calibration, shifts = document["calibration"], np.asarray(document["shifts"], np.float64)
    levels, _ = log_inverse(calibration["deltas"], np.float64)
    require(shifts.shape == levels.shape, 'it must have one of "shifts" for each of "deltas"')
    require(np.diff(levels) > 0, 'its "deltas" must decrease')
    require(len(calibration["instances"]) > 0, 'its "instances" are empty')
    threshold = Calibrated(_base(document["base"], like), levels, shifts, json.dumps(calibration))

    saved = np.asarray(document["check"]["levels"], np.float64)
    found = _levels(threshold, document["check"]["pulls_per_arm"])
    if saved.shape != found.shape or not np.allclose(found, saved, _TOLERANCE, _TOLERANCE):
        cause = "the file was changed" + ("" if like is None else ", or like= has another formula")
        raise ValueError(f'it does not give the levels under "check", so {cause}')
    return threshold


def _base(described: dict[str, Any], like: Any) -> Any:
    if described["type"] != "custom":
        if described["type"] not in THRESHOLDS:
            raise ValueError(f"{described['type']!r} is not a threshold that this version knows")
        if like is not None and type(like) is not THRESHOLDS[described["type"]]:
            raise ValueError(f"it holds a {described['type']}, but like= is a {_name(like)}")
        return from_data(described)
    if like is None:
        raise ValueError(
            f"it holds the numbers of a {described['name']} but no code; pass one as like="
        )
    like, _ = checked_threshold(as_threshold(like).uncalibrated, "glr", None, float_dtype())
    expected, leaves = _named_leaves(like), described["leaves"]
    if expected.keys() != leaves.keys():
        raise ValueError(f"it has the leaves {list(leaves)}, but like= has {list(expected)}")
    arrays = [np.asarray(leaves[name], np.asarray(own).dtype) for name, own in expected.items()]
    for (name, own), array in zip(expected.items(), arrays, strict=True):
        if array.shape != np.shape(own):
            raise ValueError(f"{name!r} has shape {array.shape}, but in like= {np.shape(own)}")
    return jax.tree.unflatten(jax.tree.structure(like), arrays)


def _name(threshold: AnyThreshold) -> str:
    function = getattr(threshold, "func", threshold)
    return getattr(function, "__name__", type(function).__name__)


def _named_leaves(tree: object) -> dict[str, Any]:
    pairs = jax.tree.leaves_with_path(tree)
    return {jax.tree_util.keystr(path, simple=True, separator="/"): leaf for path, leaf in pairs}


def _levels(threshold: Calibrated, pulls_per_arm: list[int]) -> np.ndarray:
    """The threshold on the first instance, as (delta, pulls)."""
    bandit, goal, _ = checked_with_goal(next(iter(threshold.instances.values())), threshold.goal)
    bandit = unstack(bandit, (0,) * len(bandit.batch_shape))
    problem, dtype = jax.tree.map(jnp.asarray, bandit.problem), float_dtype(bandit)
    ready, _ = checked_threshold(
        threshold, threshold.calibration["algorithm"]["stopping"], problem, dtype
    )
    pulls = np.outer(pulls_per_arm, np.ones(problem.num_arms)).astype(np.int32)

    def level(pulls: jax.Array, log_inverse_delta: jax.Array) -> jax.Array:
        return jnp.maximum(ready(pulls, log_inverse_delta, problem, goal), 0)

    table = jax.jit(jax.vmap(jax.vmap(level, (0, None)), (None, 0)))
    return np.asarray(table(pulls, ready.log_inverse_deltas))

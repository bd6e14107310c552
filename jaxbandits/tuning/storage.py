"""Fitted thresholds, rules and strategies as JSON files.

A file holds only names and numbers, and reading it runs none of its content.

A release reads every earlier version, and refuses one newer than it knows. An object is written as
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

Version 2 is for a goal, a model or a stopping rule of the user's. Its `check` is null for the first
two, and its `stopping` may be a description.

Anything else is `{"format": "jaxbandits-parts", "version": 1}`, with a `part` that is written as
`base` is, or with a `strategy` that holds each of its four fields as null, a name or a document.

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
from jaxbandits.numerics.tracing.pytrees import as_pytree, cast_numbers, float_dtype, unstack
from jaxbandits.rules.rule import SamplingRule
from jaxbandits.rules.strategy import Strategy, as_strategy
from jaxbandits.stopping.defaults import checked_threshold
from jaxbandits.stopping.e_values.e_value import EValue
from jaxbandits.stopping.rule import StoppingRule
from jaxbandits.stopping.thresholds import as_threshold
from jaxbandits.stopping.users import UsersRule
from jaxbandits.tuning.calibrated import Calibrated
from jaxbandits.tuning.json_values import THRESHOLDS, from_data, is_known, to_data

_FORMAT = "jaxbandits-threshold"
_PROVEN_FORMAT = "jaxbandits-e-value"
_PARTS_FORMAT = "jaxbandits-parts"
_NEWEST = {_FORMAT: 2, _PROVEN_FORMAT: 1, _PARTS_FORMAT: 1}
_PARTS = "sampling", "threshold", "recommend", "stopping"
_CHECKED_PULLS = [1, 10, 100, 1000, 10_000]
# Wide enough for a file made in one precision to be read in the other.
_TOLERANCE = 1e-3


def save_threshold(threshold: object, path: str | os.PathLike[str]) -> None:
    """Writes the numbers of a fitted threshold, a stopping rule or a whole `Strategy` as JSON.

    A calibrated threshold keeps its instances. Any pytree of your own serves, and needs `like=`.
    """
    text = json.dumps(_document(threshold), indent=2, allow_nan=False)
    Path(path).write_text(text + "\n", encoding="utf-8")


def _document(value: object) -> dict[str, Any]:
    if type(value) is EValue:
        value.check(None)
        return {"format": _PROVEN_FORMAT, "version": 1, "threshold": to_data(value)}
    if isinstance(value, Calibrated) and value.calibration:
        return _calibrated_document(value)
    head = {"format": _PARTS_FORMAT, "version": 1}
    if isinstance(value, Strategy):
        parts = {name: getattr(value, name) for name in _PARTS}
        own = {x: y if y is None or isinstance(y, str) else _document(y) for x, y in parts.items()}
        return head | {"strategy": own}
    value = as_pytree(value)
    if (
        not (callable(value) or isinstance(value, StoppingRule | SamplingRule))
        or isinstance(value, Calibrated | type)
        or jax.tree_util.all_leaves([value])
    ):
        raise TypeError(
            "threshold must be a threshold, a rule or a Strategy, such as the .threshold of a "
            f"fit_threshold or a fit_proven; got {type(value).__name__}"
        )
    return head | {"part": _described(value)}


def _described(value: object) -> Any:
    if type(value) in THRESHOLDS.values():
        return to_data(value)
    leaves = {name: to_data(leaf) for name, leaf in _named_leaves(value).items()}
    return {"type": "custom", "name": _name(value), "leaves": leaves}


def _calibrated_document(threshold: Calibrated) -> dict[str, Any]:
    base, calibration = threshold.base, threshold.calibration
    rebuilt = is_known([calibration["goal"], calibration["instances"][0]["bandit"]])
    levels = to_data(_levels(threshold, _CHECKED_PULLS)) if rebuilt else None
    return {
        "format": _FORMAT,
        "version": 1 if rebuilt and isinstance(calibration["algorithm"]["stopping"], str) else 2,
        "label": threshold.label,
        "base": _described(base),
        "shifts": to_data(threshold.shifts),
        "check": levels and {"pulls_per_arm": _CHECKED_PULLS, "levels": levels},
        "calibration": calibration,
    }


def load_threshold(path: str | os.PathLike[str], *, like: Any = None) -> Calibrated:
    """Reads a file of `save_threshold`, and checks that it still gives the levels saved with it.

    It gives back the kind of thing that was saved. Levels are checked for a calibrated threshold on
    the library's goals and models. Otherwise only names and shapes are, so `like` must have the
    code and the static fields that were fitted.

    Args:
        path: The file.
        like: Needed for a strategy, or for a formula of your own, since a file holds no code:
            one of the same form, such as the one the fit started from. It gets the saved numbers.
    """
    try:
        return _from_document(json.loads(Path(path).read_bytes()), like)
    except KeyError as error:
        raise ValueError(f"cannot load a threshold from {path}: {error} is missing") from None
    except (ValueError, TypeError, AttributeError, IndexError) as error:
        raise ValueError(f"cannot load a threshold from {path}: {error}") from None


def _from_document(document: Any, like: Any) -> Any:
    if not isinstance(document, dict) or document.get("format") not in list(_NEWEST):
        raise ValueError(f'its "format" is not "{_FORMAT}"')
    if document["version"] not in range(1, _NEWEST[document["format"]] + 1):
        raise ValueError(
            f"it is in version {document['version']!r} of the format, and this jaxbandits reads "
            f"version {_NEWEST[document['format']]}"
        )
    if document["format"] == _PARTS_FORMAT:
        if "strategy" in document:
            return _strategy(document["strategy"], like)
        _require_same_name(document["part"], part := _base(document["part"], like))
        return part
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
    if isinstance(like, StoppingRule) and not callable(like):
        like = UsersRule(like)  # its own level was fitted
    base = _base(document["base"], as_threshold(like).uncalibrated)
    threshold = Calibrated(base, levels, shifts, json.dumps(calibration))
    if document["version"] > 1 and document["check"] is None:
        _require_same_name(document["base"], base)
        return threshold

    saved = np.asarray(document["check"]["levels"], np.float64)
    found = _levels(threshold, document["check"]["pulls_per_arm"])
    if saved.shape != found.shape or not np.allclose(found, saved, _TOLERANCE, _TOLERANCE):
        cause = "the file was changed" + ("" if like is None else ", or like= has another formula")
        raise ValueError(f'it does not give the levels under "check", so {cause}')
    return threshold


def _strategy(parts: dict[str, Any], like: Any) -> Strategy:
    if like is None:
        raise ValueError("it holds the numbers of a Strategy but no code; pass one as like=")
    like = as_strategy(like)
    forms = {x: getattr(like, x) for x in _PARTS} | {"threshold": like.threshold or like.statistic}
    own = {
        x: _from_document(parts[x], forms[x]) if isinstance(parts[x], dict) else parts[x]
        for x in _PARTS
    }
    return Strategy(**own)


def _require_same_name(described: dict[str, Any], value: object) -> None:
    if described.get("name", _name(value)) != _name(value):
        raise ValueError(f"it holds a {described['name']}, but like= is a {_name(value)}")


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
    like = cast_numbers(as_pytree(like), float_dtype())
    expected, leaves = _named_leaves(like), described["leaves"]
    if expected.keys() != leaves.keys():
        raise ValueError(f"it has the leaves {list(leaves)}, but like= has {list(expected)}")
    arrays = [np.asarray(leaves[name], np.asarray(own).dtype) for name, own in expected.items()]
    for (name, own), array in zip(expected.items(), arrays, strict=True):
        if array.shape != np.shape(own):
            raise ValueError(f"{name!r} has shape {array.shape}, but in like= {np.shape(own)}")
    return jax.tree.unflatten(jax.tree.structure(like), arrays)


def _name(value: object) -> str:
    return as_threshold(value).test_name or type(value).__name__


def _named_leaves(tree: object) -> dict[str, Any]:
    pairs = jax.tree.leaves_with_path(tree)
    return {jax.tree_util.keystr(path, simple=True, separator="/"): leaf for path, leaf in pairs}


def _levels(threshold: Calibrated, pulls_per_arm: list[int]) -> np.ndarray:
    """The threshold on the first instance, as (delta, pulls)."""
    bandit, goal, _ = checked_with_goal(next(iter(threshold.instances.values())), threshold.goal)
    bandit = unstack(bandit, (0,) * len(bandit.batch_shape))
    problem, dtype = jax.tree.map(jnp.asarray, bandit.problem), float_dtype(bandit)
    use = str(threshold.calibration["algorithm"]["stopping"])
    ready, _ = checked_threshold(threshold, use, problem, dtype)
    pulls = np.outer(pulls_per_arm, np.ones(problem.num_arms)).astype(np.int32)

    def level(pulls: jax.Array, log_inverse_delta: jax.Array) -> jax.Array:
        return jnp.maximum(ready(pulls, log_inverse_delta, problem, goal), 0)

    table = jax.jit(jax.vmap(jax.vmap(level, (0, None)), (None, 0)))
    return np.asarray(table(pulls, ready.log_inverse_deltas))

"""Checks that raise on concrete values and return a flag on traced ones.

Each condition is written once. Entry points combine the flags with `&` and report the result
through their fields, because compiled code cannot raise.
"""

import contextlib
import numbers
from collections.abc import Collection, Iterator
from typing import Any

import numpy as np
from jax.typing import DTypeLike

from jaxbandits.numerics.tracing.pytrees import is_traced, namespace

# True for concrete input that passed, else a traced array of booleans.
Valid = Any
_MOST_GIGABYTES = 32


def require(holds: Any, message: str, *, got: Any = None, batch_ndim: int = 0) -> Valid:
    """Requires every entry of `holds`. A traced flag keeps the first `batch_ndim` axes."""
    if is_traced(holds):
        return holds.all(axis=tuple(range(batch_ndim, holds.ndim)))
    failures = np.argwhere(~np.asarray(holds))
    if len(failures):
        index = tuple(failures[0].tolist())
        if got is not None and not is_traced(got):
            message += f", got {np.broadcast_to(got, np.shape(holds))[index]:g}"
            if index[batch_ndim:]:
                message += f" at index {list(index[batch_ndim:])}"
        raise ValueError(message + (f" (instance {index[0]})" if batch_ndim and index else ""))
    return True


def require_finite(name: str, value: object, *, batch_ndim: int = 0) -> Valid:
    finite = namespace(value).isfinite(value)
    return require(finite, f"{name} must be finite", got=value, batch_ndim=batch_ndim)


def require_positive(name: str, value: Any, *, or_zero: bool = False, batch_ndim: int = 0) -> Valid:
    holds = namespace(value).isfinite(value) & (value >= 0 if or_zero else value > 0)
    message = f"{name} must be finite and {'at least 0' if or_zero else 'positive'}"
    return require(holds, message, got=value, batch_ndim=batch_ndim)


def require_scalar(name: str, value: Any) -> None:
    if isinstance(value, str) or value is None:
        raise ValueError(f"{name} must be a number, got {value!r}")
    if np.ndim(value) != 0:
        raise ValueError(
            f"{name} must be one number, got shape {np.shape(value)}; use jax.vmap for several"
        )


def require_number(name: str, value: object, *, or_zero: bool = False) -> Valid:
    """Requires one finite, positive number."""
    require_scalar(name, value)
    return require_positive(name, value, or_zero=or_zero)


def require_one_reading(name: str, value: Any, shape: tuple[int, ...]) -> None:
    """Refuses a row that could be by instance or by arm, where means have this `shape`."""
    if len(shape) != 2 or not np.shape(value) == shape[:1] == shape[1:] != (1,):
        return
    if is_traced(value) or np.ptp(np.asarray(value)):
        count = shape[0]
        raise ValueError(
            f"{name} has {count} numbers, which could be for the {count} instances or the {count} "
            f"arms. Give the shape ({count}, 1) for one an instance, or (1, {count}) for one an arm"
        )


def require_choice(name: str, value: object, choices: Collection[Any]) -> None:
    if not any(
        value is choice or (isinstance(value, str) and value == choice) for choice in choices
    ):
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}; got {value!r}")


def whole_number(name: str, value: Any, *, least: int = 1, most: int = 2**31 - 1) -> int:
    """`value` as an int. Whole floats such as 1e6 are accepted."""
    if is_traced(value):
        raise ValueError(f"{name} sets a size, so it cannot be traced; make it static under jit")
    number = np.asarray(value).item() if np.ndim(value) == 0 else None
    if isinstance(number, bool) or not isinstance(number, numbers.Real) or number % 1 != 0:
        raise ValueError(f"{name} must be a whole number, got {value!r}")
    if not least <= float(number) <= most:
        raise ValueError(f"{name} must be between {least:,} and {most:,}, got {value!r}")
    return int(float(number))


@contextlib.contextmanager
def blaming(place: str) -> Iterator[None]:
    """Says in which part of the input a check failed."""
    try:
        yield
    except (ValueError, TypeError, OverflowError) as error:
        kind = TypeError if isinstance(error, TypeError) else ValueError
        raise kind(f"{place}: {error}") from error


class TooLarge(ValueError):
    """Work that would not fit in memory."""


def require_room(what: str, count: int, dtype: DTypeLike, remedy: str) -> None:
    """Refuses work that holds `count` numbers at once, before the system kills the process."""
    gigabytes = count * np.dtype(dtype).itemsize / 1e9
    if gigabytes > _MOST_GIGABYTES:
        raise TooLarge(
            f"{what} is too large: it needs {gigabytes:,.0f} GB of memory or more, and the limit "
            f"is {_MOST_GIGABYTES} GB. {remedy}"
        )

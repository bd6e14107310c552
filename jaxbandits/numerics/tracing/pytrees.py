"""Frozen dataclasses that JAX can trace, and the casting of their numbers."""

import dataclasses
from typing import Any, TypeVar, dataclass_transform

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

T = TypeVar("T")

# A field that takes what people type (a number, a list, an array) and holds an array once cast.
Numeric = Any


def static(**options: Any) -> Any:
    """Marks a field as a choice of structure: it must be hashable, and changing it recompiles."""
    return dataclasses.field(metadata={"static": True}, **options)


def option(default: Any) -> Any:
    """Marks a field as a keyword-only leaf."""
    return dataclasses.field(default=default, kw_only=True)


@dataclass_transform(frozen_default=True, field_specifiers=(static, dataclasses.field))
def pytree(cls: type[T]) -> type[T]:
    """Makes a class a frozen dataclass whose fields are pytree leaves, unless marked `static`."""
    frozen: Any = dataclasses.dataclass(frozen=True)(cls)
    fields = dataclasses.fields(frozen)
    fixed = [field.name for field in fields if field.metadata.get("static")]
    traced = [field.name for field in fields if field.name not in fixed]

    def flatten(instance: T) -> tuple[list[Any], tuple[Any, ...]]:
        children = [(jax.tree_util.GetAttrKey(name), getattr(instance, name)) for name in traced]
        return children, tuple(getattr(instance, name) for name in fixed)

    def unflatten(choices: tuple[Any, ...], children: Any) -> T:
        instance = object.__new__(cls)
        vars(instance).update(zip(fixed + traced, (*choices, *children), strict=True))
        return instance

    # Not `register_dataclass`: JAX finds two such classes with like fields equal in structure.
    jax.tree_util.register_pytree_with_keys(cls, flatten, unflatten)
    return cls


class Word(str):
    """A name in a field that may also hold a pytree. It is structure, and has no leaves."""

    __slots__ = ()


jax.tree_util.register_pytree_node(Word, lambda word: ((), str(word)), lambda text, _: Word(text))


def as_pytree(function: T) -> T:
    """A plain function cannot pass through `jit` as a leaf. Anything else is left as it is."""
    plain = callable(function) and jax.tree_util.all_leaves([function])
    return jax.tree_util.Partial(function) if plain and not isinstance(function, type) else function  # type: ignore[return-value]


def is_traced(*trees: Any) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(trees))


def under_trace(*trees: Any) -> bool:
    """Whether a call is part of a transformed function. Under `jit` even a constant is traced."""
    return is_traced(trees, jax.lax.stop_gradient(np.zeros((), np.float32)))


def namespace(*trees: Any) -> Any:
    """NumPy for concrete values, so that checking them compiles nothing, else `jax.numpy`."""
    return jnp if is_traced(*trees) else np


def choose(condition: jax.Array, if_true: T, if_false: T) -> T:
    """`jnp.where` for each leaf of two trees."""
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), if_true, if_false)


def unstack(tree: object, index: Any, axes: Any = 0) -> Any:
    """One instance's own part of a tree, whose `in_axes` over the stack are `axes`."""

    def part(axis: int | None, own: Any) -> Any:
        return own if axis is None else jax.tree.map(lambda x: namespace(x).asarray(x)[index], own)

    return jax.tree.map(part, axes, tree, is_leaf=lambda axis: axis is None)


def lists_to_arrays(instance: Any, *names: str) -> None:
    """Turns the named fields from lists or data frames into arrays, so that each is one leaf."""
    for name in names:
        value = getattr(instance, name)
        foreign = hasattr(value, "__array__") and not isinstance(
            value, np.ndarray | np.generic | jax.Array
        )
        if foreign or isinstance(value, list | tuple | range):
            object.__setattr__(instance, name, real_array(name, value))


def with_fields(instance: T, **changes: Any) -> T:
    """`dataclasses.replace`, for values that are in their final form already."""
    changed, fields = object.__new__(type(instance)), dataclasses.fields(instance)  # type: ignore[arg-type]
    vars(changed).update({x.name: getattr(instance, x.name) for x in fields} | changes)
    return changed


def real_array(name: str, value: object, dtype: DTypeLike | None = None) -> Any:
    """`value` as an array of real numbers, or an error that names the argument."""
    try:
        array = namespace(value).asarray(value)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be numbers, in rows of equal length") from error
    # A data frame whose columns differ in type gives an array of objects.
    real = int | float | np.bool_ | np.integer | np.floating
    if array.dtype == object and all(isinstance(item, real) for item in array.flat):
        array = np.array(array.tolist())
    if array.dtype.kind not in "biuf" and array.dtype != jnp.bfloat16:
        raise ValueError(f"{name} must be real numbers, got {value!r:.60}")
    with np.errstate(over="ignore"):  # an overflow is reported by the check for finite values
        return array if dtype is None else array.astype(dtype)


def float_dtype(*trees: Any) -> np.dtype:
    """The precision to work in: that of the floating arrays given, or JAX's default."""
    return jax.dtypes.canonicalize_dtype(given_dtype(*trees))


def given_dtype(*trees: Any) -> np.dtype:
    """The precision of the numbers given, whether or not JAX is set to hold it."""
    dtypes = [
        leaf.dtype
        for leaf in jax.tree.leaves(trees)
        if isinstance(getattr(leaf, "dtype", None), np.dtype)
        and jnp.issubdtype(leaf.dtype, jnp.floating)
        and not getattr(leaf, "weak_type", False)
    ]
    double = not dtypes or any(dtype.itemsize == 8 for dtype in dtypes)
    return np.dtype(np.float64 if double else np.float32)


def cast_numbers(tree: T, dtype: DTypeLike) -> T:
    """Gives a tree's numbers one strong type, so that `2` and `2.5` share a compilation.

    Integer arrays, and dataclass fields annotated `int`, stay whole numbers.
    """
    fields = dataclasses.fields(tree) if dataclasses.is_dataclass(tree) else ()
    whole = {jax.tree_util.GetAttrKey(f.name) for f in fields if f.type in (int, "int")}

    def cast(path: tuple[Any, ...], leaf: Any) -> Any:
        if type(leaf) in (int, float):
            return leaf if path and path[0] in whole else np.asarray(leaf, dtype)
        if hasattr(leaf, "dtype") and jnp.issubdtype(leaf.dtype, jnp.floating):
            return namespace(leaf).asarray(leaf).astype(dtype)
        return leaf

    return jax.tree_util.tree_map_with_path(cast, tree)


def floats_of(tree: T, least: int | None = None) -> T:
    """What is learned of a tree, with None for other leaves; on a log scale above a `least`."""

    def free(leaf: jax.Array) -> jax.Array | None:
        if not jnp.issubdtype(jnp.result_type(leaf), jnp.floating):
            return None
        return jnp.asarray(leaf) if least is None else jnp.log(leaf - least)

    return jax.tree.map(free, tree)


def with_floats(tree: T, floats: T | None, least: int | None = None) -> T:
    """The tree with what was learned of it, if anything."""

    def leaf(fixed: jax.Array, free: jax.Array | None) -> jax.Array:
        if free is None:
            return fixed
        return free if least is None else least + jnp.exp(free)

    return tree if floats is None else jax.tree.map(leaf, tree, floats)

"""Random bits and variates made of elementwise operations only, so that XLA fuses them.

`jax.random` runs its generator as a loop on CPU, which costs ten times as much inside a scan.
"""

import math
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike

Words = tuple[Array, Array]  # 64 random bits, as two uint32 arrays of one shape

_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))


def threefry(key: Words, first: Any, second: Any, *, rounds: int = 20, xp: Any = jnp) -> Words:
    """Threefry-2x32 (Salmon et al. 2011): the bits at a counter of two words.

    Rounds come in fours. Its authors' statistical tests pass from 13, and 20 is their default.
    """
    schedule = (key[0], key[1], key[0] ^ key[1] ^ np.uint32(0x1BD11BDA))
    x = xp.asarray(first).astype(jnp.uint32) + schedule[0]
    y = xp.asarray(second).astype(jnp.uint32) + schedule[1]
    x, y = xp.broadcast_arrays(x, y)
    for group in range(1, rounds // 4 + 1):
        for shift in _ROTATIONS[(group - 1) % 2]:
            x = x + y
            y = ((y << shift) | (y >> (32 - shift))) ^ x
        x = x + schedule[group % 3]
        y = y + schedule[(group + 1) % 3] + group
    return x, y


def key_words(key: Array) -> Words:
    data = jax.random.key_data(key)
    return data[0], data[-1]


def as_key(words: Words) -> Array:
    return jax.random.wrap_key_data(jnp.stack(words, axis=-1), impl="threefry2x32")


def _magnitude(words: Words, dtype: DTypeLike) -> Array:
    """Uniform on (0, 1], from all bits but the lowest of the first word. Both precisions agree."""
    high = (words[0] >> 1).astype(jnp.int32).astype(dtype)
    low = (words[1].astype(dtype) + 0.5) * 2.0**-32 if np.dtype(dtype).itemsize == 8 else 0.5
    return (high + low) * 2.0**-31


def uniform(words: Words, dtype: DTypeLike) -> Array:
    """Uniform on (0, 1), with values near 0 resolved to 2^-32 even in float32."""
    return jnp.minimum(_magnitude(words, dtype), 1 - jnp.finfo(dtype).epsneg)


def normal(words: Words, dtype: DTypeLike) -> Array:
    """Standard normal, by inversion. In float32 the tails end at 5.4 standard deviations."""
    sign = jnp.where(words[0] & 1 == 1, math.sqrt(2), -math.sqrt(2)).astype(dtype)
    return sign * jax.lax.erf_inv(uniform(words, dtype))


def scramble(word: Any) -> Any:
    """A cheap bijection of 32 bits in which each bit of input affects each bit of output."""
    word = (word ^ (word >> 16)) * np.uint32(0x85EBCA6B)
    word = (word ^ (word >> 13)) * np.uint32(0xC2B2AE35)
    return word ^ (word >> 16)


class Stream(NamedTuple):
    """A short stream of cheap bits: scrambled terms of a random arithmetic progression.

    It is the design of SplitMix (Steele, Lea and Flood, 2014), for the many draws of one step.
    """

    start: Array
    stride: Array

    @classmethod
    def of(cls, key: Words) -> Self:
        start, stride = threefry(key, 0, 0, rounds=16)
        return cls(*jax.lax.optimization_barrier((start, stride | 1)))

    def word(self, position: Any) -> Array:
        return scramble(self.start + position * self.stride)

    def uniform(self, position: Any, dtype: DTypeLike) -> Array:
        """Uniform on (0, 1), in steps of 2^-23 in float32 and 2^-31 in float64."""
        bits = min(jnp.finfo(dtype).nmant, 31)
        word = self.word(position) >> (32 - bits)
        return (word.astype(jnp.int32).astype(dtype) + 0.5) * 2.0**-bits


def argmax(scores: Array, key: Array, *, salt: int = 0) -> Array:
    """The index of the largest score, at random among ties, or -1 if a score is NaN.

    Calls that share a key break their ties independently if their salts differ.
    """
    return seeded_argmax(scores, seed_of(key, salt))


def seed_of(key: Array, salt: int) -> Array:
    """One word for breaking ties."""
    first, second = key_words(key)
    return scramble(first) + second + np.uint32(salt * 0x632BE5AB % 2**32)


def lots(seed: Array, size: int) -> Array:
    """So many different words, in a random order."""
    return scramble(scramble(seed) + scramble(np.arange(size, dtype=np.uint32)))


@jax.jit  # one trace, so that the batching can tell when two parts of a step ask the same
def seeded_argmax(scores: Array, seed: Array) -> Array:
    """`argmax` with one word of random bits in place of a key."""
    size = len(scores)
    index = np.arange(size, dtype=np.uint32)
    # A ticket is random in its high bits and holds the index in its low ones.
    index_bits = max(size - 1, 1).bit_length()
    lottery = scramble(seed) * (scramble(index + np.uint32(0x9E3779B9)) | 1)
    tickets = ((lottery & np.uint32(2**31 - 2**index_bits)) | index).astype(jnp.int32)
    is_float = jnp.issubdtype(scores.dtype, jnp.floating)
    least = jnp.array(-jnp.inf if is_float else jnp.iinfo(scores.dtype).min, scores.dtype)
    if size == 1:
        return jnp.where(scores[0] == scores[0], 0, -1).astype(jnp.int32)
    _, winner = jax.lax.reduce((scores, tickets), (least, jnp.int32(-1)), _better, (0,))
    return jnp.where(winner < 0, -1, winner & (2**index_bits - 1))


def _better(a: tuple[Array, Array], b: tuple[Array, Array]) -> tuple[Array, Array]:
    # One pass, because XLA may compute scores twice and round them differently each time, so
    # that `scores == scores.max()` holds nowhere.
    first = (a[0] > b[0]) | ((a[0] == b[0]) & (a[1] > b[1])) | (a[0] != a[0])
    score, ticket = jax.lax.select(first, a[0], b[0]), jax.lax.select(first, a[1], b[1])
    return score, ticket | -(score != score).astype(jnp.int32)

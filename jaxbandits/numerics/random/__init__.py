"""Random bits, variates and quantiles."""

from jaxbandits.numerics.random.bits import (
    Stream,
    Words,
    argmax,
    as_key,
    key_words,
    lots,
    normal,
    scramble,
    seed_of,
    seeded_argmax,
    threefry,
    uniform,
)

__all__ = [
    "Stream",
    "Words",
    "argmax",
    "as_key",
    "key_words",
    "lots",
    "normal",
    "scramble",
    "seed_of",
    "seeded_argmax",
    "threefry",
    "uniform",
]

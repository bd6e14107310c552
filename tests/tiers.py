"""Parameters that put one case of a test in a later tier than the others."""

import pytest


def slow(*case, id=None):
    return pytest.param(*case, id=id, marks=pytest.mark.slow)


def long(*case, id=None):
    return pytest.param(*case, id=id, marks=pytest.mark.long)


def all_but(kept, names, tier):
    """Each name as a case of that tier, except the `kept` ones."""
    assert set(kept) <= set(names)
    return [name if name in kept else tier(name) for name in names]


# Each of these is a variant of a rule among the quick tests.
_VARIANTS = {"LeBAI proof", "LeBAI furthest", "DKM", "TTTS", "LUCB", "Racing", "KLUCBPlus"}
_VARIANTS |= {"TrackAndStop C", "TrackAndStop top m", "TrackAndStop linear", "T3C", "XYAdaptive"}
_VARIANTS |= {"BlockBets"}  # it has quick tests of its own


def of_a_replay(name):
    """The marks of the tests that replay one rule: its contract and its golden run."""
    return [pytest.mark.shares(name), *[pytest.mark.slow] * (name in _VARIANTS)]

"""The e-value of two arms that answer the same items, in one random order.

With scores in [0, 1], the leader z gains D_i in [−1, 1] on its rival at item i, and its *lead*
after n items is S_n = D_1 + ... + D_n. Against z being over ε behind, and for the `STAKES` c:

    e_n = mean over c of the product over i ≤ n of 1 + c (D_i − b_i)/max(1, 1 + b_i)

If z is that far behind, then given all scores of the earlier items, D_i has a mean of at most b_i.
So each product is a positive supermartingale in n, whoever chooses which n are looked at.

Every function is elementwise, on the host or traced. The stakes are the first axis of the logs.
`num_items` is N for a table read without replacement, and None for independent draws.
"""

import math

import numpy as np

from jaxbandits.numerics.tracing.pytrees import Numeric, namespace

STAKES = 0.75 / 2.0 ** np.arange(8)


def break_even(lead: Numeric, count: Numeric, epsilon: Numeric, num_items: Numeric) -> Numeric:
    """b for the next item after `count`: the mean gain on the rest that would end ε behind."""
    if num_items is None:
        return -epsilon
    xp = namespace(lead, count, epsilon, num_items)
    return -(num_items * epsilon + lead) / xp.maximum(num_items - count, 1)


def log_factors(gain: Numeric, even: Numeric) -> Numeric:
    """What one item adds to the log of each stake's product, (8, ...), given its `break_even`."""
    xp = namespace(gain, even)
    # A gain of −1 then loses at most the stake.
    excess = xp.asarray((gain - even) / xp.maximum(1, 1 + even))
    stakes = STAKES.astype(excess.dtype).reshape(-1, *[1] * excess.ndim)
    return xp.log1p(stakes * excess[None])


def log_mixture(logs: Numeric) -> Numeric:
    """ln e, from the sums of `log_factors`."""
    xp, most = namespace(logs), logs.max(0)
    return most + xp.log(xp.exp(logs - most[None]).mean(0))


def is_certain(lead: Numeric, count: Numeric, epsilon: Numeric, num_items: Numeric) -> Numeric:
    """Whether the leader ends within ε even if it loses every item left. Then e is infinite."""
    if num_items is None:
        return namespace(lead).zeros_like(lead, bool)
    return lead - (num_items - count) >= -num_items * epsilon


def level(num_pairs: int, log_inverse_delta: Numeric) -> Numeric:
    """ln(J/δ), where any wrong answer must have won one of J pairs that are fixed beforehand."""
    return math.log(num_pairs) + log_inverse_delta


def log_e_values(gains: Numeric, epsilon: Numeric, num_items: Numeric) -> Numeric:
    """ln e after each item of a whole sequence, which is the last axis."""
    xp = namespace(gains, epsilon)
    leads, counts = xp.cumsum(gains, -1), xp.cumsum(xp.ones_like(gains), -1)
    before = xp.concatenate([0 * leads[..., :1], leads[..., :-1]], -1)
    factors = log_factors(gains, break_even(before, counts - 1, epsilon, num_items))
    certain = is_certain(leads, counts, epsilon, num_items)
    return xp.where(certain, np.inf, log_mixture(xp.cumsum(factors, -1)))

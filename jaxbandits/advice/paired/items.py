"""Advice on a live evaluation, in which all arms answer the same items."""

import math
from typing import Any, NamedTuple

import numpy as np

from jaxbandits.advice.arguments import Bounded, checked_batch
from jaxbandits.advice.paired.races import Question, Race, lot
from jaxbandits.advice.paired.tables import Table
from jaxbandits.advice.procedure import MOST_COUNT
from jaxbandits.goals import Goal
from jaxbandits.models.costs import checked_costs
from jaxbandits.numerics.special import paired
from jaxbandits.numerics.tracing.checks import require_choice, whole_number
from jaxbandits.numerics.tracing.labels import Labels
from jaxbandits.numerics.tracing.pytrees import Numeric, is_traced

ORDERS = "seeded", "listed", "sampled", "population"
# Of a mean score in [0, 1]: rounding must not leave a tie of two finished arms open.
_ROUNDING = 1e-12
# With no batch given, the arms in the race get this share more, and at least so many items each.
_GROWTH, _LEAST_STEP = 0.1, 10
_IMPLAUSIBLE = 1e-6


class ItemAdvice(NamedTuple):
    """What the scores say. Arms and items go by a DataFrame's labels, or else by their index.

    Attributes:
        stop: Whether the answer has won every race with another arm.
        answer: An arm for `Best`, and else a list of them. Until `stop` it is a guess.
        certain: Whether it is right on these items, whatever the missing scores are.
        evidence: ln e of the answer's closest race. It is inf when `certain`.
        threshold: What the evidence must reach.
        next_cells: The (arm, item) pairs to score next, the most urgent first. It is empty after
            `stop`, and while only pending scores or new items can help.
        racing: Whether each arm is still in a race that is open, (K,).
        answered: How many items each arm has a score on, (K,).
        means: Each arm's mean on those. Arms that have answered different items cannot be
            compared by it. NaN if there is none.
        reference: The control, if the goal has one, or else the leader.
        differences: Each arm's mean lead over the `reference`, on the items that both answered.
        unused: How many scores lie outside the `order`, and so count only towards certainty.
    """

    stop: bool
    answer: Any
    certain: bool
    evidence: float
    threshold: float
    next_cells: list[tuple[Any, Any]]
    racing: np.ndarray
    answered: np.ndarray
    means: np.ndarray
    reference: Any
    differences: np.ndarray
    unused: int


def advise_items(
    scores: Any,
    goal: Goal,
    *,
    delta: float,
    items: Any = None,
    order: str | None = None,
    seed: int = 0,
    batch: int | None = None,
    pending: Any = None,
    sample: Any = None,
    bounds: tuple[float, float] = (0, 1),
    costs: Numeric = None,
) -> ItemAdvice:
    """Says whether an evaluation on shared items can stop, and which scores to get next.

    Two arms are compared item by item, with the paired e-value. It keeps no state, and may be
    asked as often as you like: the chance that it ever stops with a wrong answer is at most δ.
    A score must never be redone or withheld because of its value, so give a failure a score too.

    No table shows how its cells were chosen, so `order` says which of these is true.

    | `order` | What must be true |
    |---|---|
    | None | Nothing. It stops only when the missing scores could not change the answer |
    | "seeded" | `seed` and `items` were fixed before any score. Follow `next_cells` |
    | "listed" | `items` is in a random order, which every arm follows at its own pace |
    | "sampled" | The cells of `sample` were drawn at random. The rest follow `next_cells` |
    | "population" | Items are independent draws, and the question is about their population. |
    | | Which arms answer an item depends only on earlier items |

    Args:
        scores: (K, N), or a DataFrame with a row for each arm. NaN is a missing score. With a last
            axis of epochs, a score is their mean, and is pending until all are in.
        goal: `Best`, `TopM` or `BeatsControl`.
        delta: The chance of error allowed.
        items: All items of the benchmark: their names, or their number if each has a column.
            Without it, only "population" can stop, since more items may be to come.
        order: As above.
        seed: With each item's name, it fixes the order in which they are asked for.
        batch: The most cells to ask for. None gives the arms in the race about a tenth more.
        pending: The (arm, item) pairs that are being scored, and are not to be asked for again.
        sample: For "sampled", the (arm, item) pairs of the first look. None means all so far.
        bounds: The least and the largest score that is possible.
        costs: What a score of each arm costs, (K,). Cheap races then run ahead of dear ones.

    Example:
        scores = [[1, 1, 1, float("nan")], [0, 0, float("nan"), float("nan")]]
        advice = jb.advise_items(scores, jb.Best(), delta=0.05, items=4)
        assert advice.stop and advice.certain and advice.answer == 0
    """
    if is_traced(scores, goal, delta, costs):
        raise TypeError("advise_items takes concrete scores, so call it outside jit, vmap and grad")
    require_choice("order", order, (None, *ORDERS))
    if items is None and order not in (None, "population"):
        raise ValueError(f"the order {order!r} needs items, the list of all that there are")
    if sample is not None and order != "sampled":
        raise ValueError("sample goes with order='sampled'")
    if np.shape(bounds) != (2,):
        raise ValueError(f"bounds must be two numbers, the low one first; got {bounds!r:.60}")
    low, high = Bounded(*bounds).family().ratings
    table = Table.checked(scores, items, pending, low, high)
    (labels := Labels()).orders["arm"] = "scores", table.arms
    costs = labels.ordered("costs", costs, ("arm",))
    return advice_on_items(
        table,
        Question.checked(goal, delta, (low, high), table.arms),
        order,
        whole_number("seed", seed, least=0, most=MOST_COUNT),
        checked_batch("batch", batch),
        None if sample is None else table.cells("sample", sample),
        checked_costs(costs, np.float64, (len(table.arms),))[0],
    )


def advice_on_items(
    table: Table,
    question: Question,
    order: str | None,
    seed: int,
    batch: int | None,
    sample: np.ndarray | None,
    costs: np.ndarray | None,
) -> ItemAdvice:
    turns = np.arange(len(table.items))
    if order != "listed":
        # By name, so that neither the order of a list nor more items can change it.
        turns = np.array([lot(seed, item) for item in table.items], np.uint64).argsort()
    scores, pending = question.scaled(table.scores[:, turns]), table.pending[:, turns]
    known = ~np.isnan(scores)
    sample = known | pending if sample is None else sample[:, turns]
    if order == "sampled":
        _require_scattered(sample, table.arms)
    look = _Look(scores, known, known | pending, sample & (order == "sampled"), order)

    answered = known.sum(1)
    most = np.lexsort((question.lots, -answered))[0]
    # Plain means would compare different items.
    answer, races = question.races(_mean(scores[most]) + _mean(scores - scores[most]))
    certain = np.array([look.is_certain(race) for race in races]) & (order != "population")
    evidence, hoped = np.array([look.evidence(race) for race in races]).T
    evidence[certain] = hoped[certain] = np.inf
    stop = (evidence >= question.level).all() and (table.is_whole or order == "population")

    open_races = [race for race, e in zip(races, hoped, strict=True) if e < question.level]
    racing = np.zeros(len(scores), bool)
    racing[[race.arms for race, e in zip(races, evidence, strict=True) if e < question.level]] = 1
    arms, places = look.next_cells(open_races, batch, costs, question.lots)
    means = question.low + question.span * _mean(scores)
    reference = question.goal.reference_value(answer, _mean(scores - scores[most]))
    chosen = [table.arms[x] for x in (np.flatnonzero if answer.dtype == bool else np.ravel)(answer)]
    return ItemAdvice(
        bool(stop),
        chosen if answer.ndim else chosen[0],
        bool(certain.all()),
        float(evidence.min()),
        question.level,
        [(table.arms[x], table.items[turns[i]]) for x, i in zip(arms, places, strict=True)],
        racing,
        answered,
        means,
        table.arms[reference],
        question.span * _mean(scores - scores[reference]),
        look.count_unused(),
    )


class _Look(NamedTuple):
    """The table, with its items in the order in which they are asked for."""

    scores: np.ndarray
    known: np.ndarray
    asked: np.ndarray  # known or pending
    sample: np.ndarray
    order: str | None

    def gains(self, race: Race) -> np.ndarray:
        return race.gains(*self.scores[list(race.arms)])

    def is_certain(self, race: Race) -> bool:
        gains = self.gains(race)
        return len(gains) > 0 and gains.mean() + race.slack >= -_ROUNDING

    def evidence(self, race: Race) -> tuple[float, float]:
        """ln e, and what it may be expected to be once the pending scores are in."""
        if self.order is None:
            return 0.0, 0.0
        gains, (one, other) = self.gains(race), race.arms
        known, asked, sampled = (x[one] & x[other] for x in (self.known, self.asked, self.sample))
        if self.order == "population":
            # Only the last e is free of the items' order, which we do not know. The slow scores
            # may be the bad ones, so until they are in they count as the worst.
            return _last(gains[asked], race.slack), _last(gains[known], race.slack)
        # Each look must extend the sequence of the one before: the sample, and then the rest up
        # to the first gap. What lies beyond a gap may be there because of its score.
        sequence = np.argsort(~sampled, kind="stable")
        sequence = sequence[: np.append(known[sequence], False).argmin()]
        best = paired.log_e_values(gains[sequence], race.slack, len(gains)).max(initial=-np.inf)
        return (best, best) if len(sequence) else (0.0, 0.0)

    def next_cells(
        self, races: list[Race], batch: int | None, costs: np.ndarray | None, lots: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """A race needs both arms on each item, so the earliest gaps of those in one come first.

        Cheap races run ahead, so that the right leader is known before the dear ones meet it.
        """
        pace = np.full(len(self.scores), np.inf)
        for race in races:
            pair = list(race.arms)
            pace[pair] = np.minimum(pace[pair], 1 if costs is None else costs[pair].sum() ** 0.5)
        racing = pace < np.inf
        if batch is None:
            batch = max(math.ceil(_GROWTH * self.asked[racing].sum()), _LEAST_STEP * racing.sum())
        wanted = ~self.asked & racing[:, None]
        if self.order == "population":
            # Going back to an item would choose it by the scores of later ones.
            fresh = ~self.asked.any(0)
            wanted &= fresh & (fresh.cumsum() <= max(batch // max(racing.sum(), 1), 1))
            pace, batch = racing * 1.0, wanted.sum()
        arms, places = np.nonzero(wanted)
        first = np.lexsort((lots[arms], (places + 1) * pace[arms]))[:batch]
        return arms[first], places[first]

    def count_unused(self) -> int:
        if self.order == "population":
            return 0
        in_order = np.logical_and.accumulate(self.asked, 1) & (self.order is not None)
        return int((self.known & ~in_order & ~self.sample).sum())


def _last(gains: np.ndarray, slack: float) -> float:
    return paired.log_mixture(paired.log_factors(gains, -slack).sum(1))


def _mean(scores: np.ndarray) -> np.ndarray:
    """NaN, and no warning, where there is none."""
    with np.errstate(invalid="ignore"):
        return np.nansum(scores, -1) / (~np.isnan(scores)).sum(-1)


def _require_scattered(sample: np.ndarray, names: list[Any]) -> None:
    """Were the sample to take in what is asked for next, each look would reshuffle it."""
    led = np.cumprod(sample, 1).sum(1)
    if (chances := sample.mean(1) ** led).min() < _IMPLAUSIBLE / len(names):
        raise ValueError(
            f"the sample has the first {led[chances.argmin()]:,} items of the seeded order for arm "
            f"{names[chances.argmin()]!r}, so it holds scores that were asked for since. Keep the "
            "sample as it was at the first look, and give later scores apart from it"
        )

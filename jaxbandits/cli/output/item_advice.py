"""What `advise --item-column` prints, and the file of what to score next."""

import argparse
import collections
import csv
import re
from pathlib import Path
from typing import Any

import numpy as np

from jaxbandits.advice.paired.items import ItemAdvice
from jaxbandits.cli.output.headlines import decision_facts, question_facts
from jaxbandits.cli.reading.cells import NUMBER
from jaxbandits.cli.reading.items import Scores
from jaxbandits.cli.reading.source import source_from
from jaxbandits.cli.text import cell, facts, inert, printable, table

_MOST_SHOWN, _MOST_NAMED = 20, 3
ASSUMPTIONS = {
    None: "nothing about which items were answered",
    "seeded": "the seed and the list of items were fixed before any score",
    "listed": "the list of items is in a random order, which every arm follows",
    "sampled": "the first file's cells were drawn at random, and that file never changes",
    "population": "items are independent draws, and who answers one depends only on earlier ones",
}


def write_next(arguments: argparse.Namespace, advice: ItemAdvice) -> None:
    """With its scores filled in, it is a log. After a stop it is empty, so that nothing reruns."""
    if Path(arguments.next).suffix.lower() not in ("", ".csv", ".tsv", ".txt"):
        raise ValueError(f"--next writes plain CSV, so {arguments.next} would be a wrong name")
    mark = source_from(arguments, arguments.next).separator
    mark = mark or ("\t" if arguments.next.lower().endswith(".tsv") else ",")
    titles = [arguments.item_column, arguments.arm_column, *filter(None, [arguments.reward_column])]
    with open(arguments.next, "w", encoding=arguments.encoding, newline="") as file:
        # In quotes, no name can be taken for a comment or split at another separator.
        writer = csv.writer(file, delimiter=mark, quoting=csv.QUOTE_ALL, lineterminator="\n")
        writer.writerow(titles)
        for arm, item in advice.next_cells:
            names = [x if re.fullmatch(NUMBER, x) else inert(x) for x in (item, arm)]
            writer.writerow([*names, ""][: len(titles)])


def notes_on(arguments: argparse.Namespace, scores: Scores, advice: ItemAdvice) -> list[str]:
    own, order, notes = scores.table, arguments.order, []
    count, waiting = len(own.items), own.pending.sum()
    if (sizes := scores.epochs[scores.epochs > 0]).max(initial=0) > 1:
        span = " to ".join(f"{x:,.0f}" for x in sorted({sizes.min(), sizes.max()}))
        notes.append(f"An arm has {span} scores on an item, which count as one, by their mean.")
    if unfinished := (own.pending & (scores.epochs > 0)).sum():
        notes.append(
            f"Taken as pending, for having too few epochs: {unfinished:,}. --epochs says how many "
            "are enough."
        )
    if advice.stop:
        return notes
    if order != "population" and not own.is_whole:
        certain = "On the items so far the answer is certain, but there may be more. "
        notes.append(
            f"{certain * advice.certain}To stop, it needs the list of all items, as --items FILE. "
            f"If the {count:,} in the scores are all, give that file again there."
        )
    if order is None and not advice.certain:
        notes.append(
            "Without --order, only certainty can stop it, which takes most of the table. If the "
            "arms will answer what --next lists, give --items FILE --order seeded."
        )
    elif order not in (None, "population") and 2 * advice.unused > advice.answered.sum():
        notes.append(
            f"{advice.unused:,} scores lie beyond a gap in the order, and count only towards "
            "certainty until it is filled. Keep --seed and --items as they were at the first look."
        )
    stuck = np.argwhere((own.pending & advice.racing[:, None]).T)
    if len(stuck):
        item, arm = stuck[0]
        wait = "" if advice.next_cells else "Wait for the pending scores. "
        notes.append(
            f"{wait}Of {waiting:,} pending, one is that of {own.arms[arm][:60]!r} on "
            f"{own.items[item][:60]!r}. One that never comes holds up the rest, so give a failure "
            "a score, or delete its row to ask again."
        )
    elif order == "population" and not advice.next_cells:
        racing = ", ".join(
            repr(own.arms[arm][:60]) for arm in np.flatnonzero(advice.racing)[:_MOST_SHOWN]
        )
        notes.append(f"Draw new items for {racing} to answer, or add them to --items.")
    if advice.next_cells and arguments.next is None:
        notes.append("--next FILE writes which arm answers which items next.")
    return notes


def described(arguments: argparse.Namespace, result: dict[str, Any], goal: Any) -> str:
    names, stop, costs = result["arms"], result["stop"], result["costs"]
    asked: dict[str, list[str]] = collections.defaultdict(list)
    for pull in result["next"]:
        asked[pull["arm"]].append(pull["item"])
    spent = f"{result['answered'].sum():,}"
    if result["num_items"] is not None:
        spent += f" of {len(names) * result['num_items']:,}"
    if costs is not None:
        spent += f", at a cost of {cell(costs @ result['answered'])}"
    summary = question_facts(result, goal, names) | {"scores": spent} | decision_facts(result)
    if stop and result["certain"]:
        summary["evidence"] = "certain, whatever the other scores are"
    elif arguments.order is None:
        del summary["evidence"]
    if result["next"]:
        summary["next"] = f"{len(result['next']):,} scores"
        if costs is not None:
            summary["next"] += f", at a cost of {cell(costs @ [len(asked[x]) for x in names])}"
        summary["next"] += f", in {printable(arguments.next)}" if arguments.next else ""

    def row(arm: int) -> dict[str, Any]:
        mean, gap = (None if np.isnan(x[arm]) else x[arm] for x in (result["means"], gaps))
        found = {"arm": printable(names[arm]), "answered": result["answered"][arm]}
        found |= {"pending": result["pending"][arm]} if result["pending"].any() else {}
        found |= {"mean": mean, "difference": gap}
        if not result["next"]:
            return found
        own = asked[names[arm]]
        first = [printable(x if len(x) <= 20 else x[:17] + "...") for x in own[:_MOST_NAMED]]
        return found | {
            "next": len(own),
            "items": ", ".join(first + ["..."] * (len(own) > _MOST_NAMED)),
        }

    gaps = result["differences"]
    ranks = np.nan_to_num(gaps if arguments.lowest else -gaps, nan=np.inf)
    shown = np.lexsort((names, ranks, ~result["racing"]))[:_MOST_SHOWN]
    shown = shown[np.argsort(ranks[shown], kind="stable")]
    listed = table(list(map(row, shown)), {"mean": ".4f", "difference": "+.4f"})
    if len(shown) < len(names):
        listed += f"\nand {len(names) - len(shown):,} more; --json has all"
    legend = (
        f"A mean is over the arm's own items. A difference is from {printable(result['reference'])}"
        ", on the items that both answered."
    )
    return "\n\n".join([facts(summary), listed, "\n".join([legend, *result["notes"]])])

"""A live evaluation from the command line: arms that answer the same items."""

import argparse
import functools
import os

from jaxbandits.advice.arguments import Bounded
from jaxbandits.advice.paired.items import ORDERS
from jaxbandits.cli.checks.columns import Context
from jaxbandits.cli.checks.groups import refuse_metrics
from jaxbandits.cli.checks.residuals import Residuals
from jaxbandits.cli.checks.review import review_chunk
from jaxbandits.cli.options.conflicts import refuse
from jaxbandits.cli.options.experiment import bounds_from
from jaxbandits.cli.options.goal import E_VALUE_THRESHOLDS
from jaxbandits.cli.options.model import TABLE_OPTIONS
from jaxbandits.cli.options.results import is_log, require_log_options
from jaxbandits.cli.reading.items import Scores, arm_columns, read_scores
from jaxbandits.families.bounded import InRange
from jaxbandits.numerics.tracing.checks import whole_number

ITEM_OPTIONS = "items", "order", "arm_names", "epochs", "pending", "next"
_MODELS = "family", "std", "unknown_variance", "arms", "answers", "ratings", "scale"
_COUNTS = *TABLE_OPTIONS, "unit_column", "period_column", "planned_split"


def add_item_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("arms that answer the same items")
    group.add_argument("--item-column", metavar="NAME", help="compare the arms item by item")
    group.add_argument("--items", metavar="FILE", help="lists all items, under that heading")
    group.add_argument(
        "--order",
        choices=ORDERS,
        help="seeded: the arms follow --next. listed: they follow --items, which is shuffled. "
        "sampled: the first file's cells were drawn at random, and later files follow --next. "
        "population: items are independent draws from what the question is about. "
        "Without it, only certainty can stop",
    )
    group.add_argument("--arm-names", nargs="+", metavar="NAME", help="all, even with no score yet")
    group.add_argument("--epochs", type=int, metavar="N", help="the scores that finish an item")
    group.add_argument(
        "--pending", action="append", metavar="FILE", help="an earlier --next, still running"
    )
    group.add_argument("--next", metavar="FILE", help="write which arm answers which items next")


def scores_from(arguments: argparse.Namespace) -> tuple[Scores, InRange]:
    """The scores, and their range."""
    refuse(arguments, "--item-column", *_MODELS, *_COUNTS, "floor", "cap", "plot")
    if arguments.threshold not in E_VALUE_THRESHOLDS:
        raise ValueError(f"--item-column does not go with --threshold {arguments.threshold}")
    if arguments.items is None and arguments.order not in (None, "population"):
        raise ValueError(f"--order {arguments.order} needs --items FILE, the list of all items")
    if arguments.order == "sampled":
        refuse(arguments, "--order sampled, whose sample is the first file,", "file_per_arm")
    if not arguments.counts:
        raise ValueError("give a file of scores; at the start, its header is enough")
    if arguments.epochs is not None:
        whole_number("--epochs", arguments.epochs)
    read = [*arguments.counts, *filter(None, [arguments.items]), *(arguments.pending or ())]
    if arguments.next and os.path.realpath(arguments.next) in map(os.path.realpath, read):
        raise ValueError(f"--next would overwrite {arguments.next}, which is read; give a new name")
    if not is_log(arguments):
        arguments.column_per_arm = arm_columns(arguments)
    require_log_options(arguments)
    family = bounds_from(arguments) or Bounded(0, 1).family()
    as_units = vars(arguments) | {"unit_column": arguments.item_column}
    context = Context(argparse.Namespace(**as_units))
    found = read_scores(arguments, family, functools.partial(review_chunk, arguments, context))
    if found.epochs.max(initial=0) > 1:  # they may be no epochs, but different metrics
        residuals = Residuals.of_rewards(found.log.rewards, found.log.rewards)
        refuse_metrics(found.log.source, context, residuals, arguments.reward_column or "")
    arguments.marks.settle()
    return found, family

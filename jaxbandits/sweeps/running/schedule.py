"""Cutting the missing runs into chunks, and keeping every worker supplied with them.

A cell's first runs, as many as a full tile has lanes, share tiles with other cells. Its later runs
get tiles of their own, which are faster but round differently. Only the number of a run decides
between the two, so that no result depends on what else is asked for.

Chunks are sized as the sweep goes, to take about 2 seconds, or up to about 30 where long runs need
that to keep a tile busy. Cells take turns, but only those of 12 programs at a time, so that a study
of many sizes or rules compiles each once.
"""

import collections
import dataclasses
import math
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait

import numpy as np

from jaxbandits.numerics.lanes import ON_VMAP
from jaxbandits.simulation.batch import room_for
from jaxbandits.sweeps.planning.cells import Cell, joined
from jaxbandits.sweeps.running.workers import Done, Job, Pool

# A chunk aims at the first duration, and may take the second to keep its lanes busy.
_USUAL_SECONDS, _LONGEST_SECONDS = 2.0, 30.0
# A first guess at one pull in every lane, for a tile as wide as its device wants.
_SECONDS_PER_STEP = 1e-4
# Well below the compiled programs that a process keeps, so that none is dropped between its turns.
_MOST_PROGRAMS = 12


@dataclasses.dataclass
class Backlog:
    """Runs that have not been handed out: a stretch of one cell's, or the same few of many."""

    cells: list[Cell]
    runs: range
    packed: bool
    width: int
    platform: str
    likely_pulls: float
    seconds_per_tile: float | None = None

    def __len__(self) -> int:
        return len(self.cells) * len(self.runs)

    def take(self, fair_share: float, first_share: float) -> tuple[list[Cell], Job]:
        """The next chunk. A share is the most that leaves work for the other workers."""
        cells, runs, cell, width = self.cells, self.runs, self.cells[0], self.width
        seconds = self.seconds_per_tile or self.likely_pulls * _SECONDS_PER_STEP
        efficient = cell.experiment.efficient_tiles
        tiles = min(efficient, _LONGEST_SECONDS / seconds, first_share / width)
        if self.seconds_per_tile:
            tiles = max(tiles, min(_USUAL_SECONDS / seconds, fair_share / width))
        size = math.ceil(tiles) * width
        room = room_for(cell.task, width, self.platform)
        size = min(len(self) if len(self) <= 1.25 * size else size, room)
        if self.packed:
            # One size of stack for any number of cells. Each place in it has to be set up.
            places = min(4 * width, max(width, 1024))
            count = min(size // len(runs), places)
            cells, self.cells = cells[:count], cells[count:]
            cell = joined(cells, places)
        else:
            runs, self.runs = runs[:size], runs[size:]
        return cells, Job(cell, [x.labels for x in cells], runs, room, width, ON_VMAP.value)


def backlogs_of(
    missing: list[tuple[Cell, list[range], float]],
    full: dict[str, int],
    packed_width: Callable[[Cell], int],
    platform: str,
) -> list[Backlog]:
    """From cells with their gaps and hardness, and the width of a `full` tile for each variant."""
    packs, backlogs = collections.defaultdict(list), []
    lengths = missing[0][0].experiment.likely_pulls(np.array([row[2] for row in missing]))
    for (cell, gaps, _), pulls in zip(missing, lengths.tolist(), strict=True):
        width = full[cell.variant]
        for gap in gaps:
            if first := range(gap.start, min(gap.stop, width)):
                packs[cell.labels["algorithm"], cell.form, width, first].append((pulls, cell))
            if later := range(max(gap.start, width), gap.stop):
                backlogs.append(Backlog([cell], later, False, width, platform, pulls))
    for (*_, first), pack in packs.items():
        # With the longest runs first, few lanes wait for the last.
        pack.sort(key=lambda pair: -pair[0])
        cells, pulls = [cell for _, cell in pack], sum(pulls for pulls, _ in pack) / len(pack)
        backlogs.append(Backlog(cells, first, True, packed_width(cells[0]), platform, pulls))
    # Side by side, the two programs of a form compile at the same time.
    return sorted(backlogs, key=lambda backlog: (backlog.cells[0].form, not backlog.packed))


def _turns(backlogs: list[Backlog]) -> Iterator[Backlog]:
    """Cells take turns until they are handed out, so that the pace so far predicts the rest."""
    programs = collections.defaultdict(list)
    for backlog in backlogs:
        programs[backlog.cells[0].form, backlog.packed].append(backlog)
    groups = list(programs.values())
    while groups := [left for group in groups if (left := list(filter(len, group)))]:
        for group in groups[:_MOST_PROGRAMS]:
            yield from group


def work_through(
    backlogs: list[Backlog],
    pool: Pool,
    keep: Callable[[list[Cell], range, Done], None],
    progress: bool | None,
) -> None:
    """Calls `keep` on each finished chunk, in this thread. An error drops only unfinished ones."""
    from tqdm.auto import tqdm

    total = unassigned = sum(map(len, backlogs))
    turns, several = _turns(backlogs), len({x.cells[0].name for x in backlogs}) > 1
    pending: dict[Future[Done], tuple[Backlog, list[Cell], range]] = {}
    hidden = None if progress is None else not progress
    with tqdm(total=total, unit="run", unit_scale=True, smoothing=0, disable=hidden) as bar:
        while unassigned or pending:
            workers = pool.size()
            # Cells differ in cost, so several of them are cut finer than one.
            pieces = workers * min(1 + several, workers)
            # One more than the workers, so that none waits while a chunk is written.
            while unassigned and len(pending) <= workers:
                backlog = next(turns)
                cells, job = backlog.take(unassigned / workers, total / pieces)
                unassigned -= len(cells) * len(job.runs)
                pending[pool.submit(job)] = backlog, cells, job.runs
            # The timeout lets in Ctrl-C on Windows, and workers that have just joined.
            finished, _ = wait(pending, timeout=1, return_when=FIRST_COMPLETED)
            bar.refresh()
            for future in sorted(finished, key=lambda future: future.exception() is not None):
                (backlog, cells, runs), done = pending.pop(future), future.result()
                keep(cells, runs, done)
                count = len(cells) * len(runs)
                backlog.seconds_per_tile = done.seconds / math.ceil(count / backlog.width)
                bar.update(count)

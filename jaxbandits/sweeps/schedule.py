"""Cutting the missing runs into chunks, and keeping every worker supplied with them."""

import collections
import dataclasses
import math
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait

import jax
import numpy as np

from jaxbandits.numerics.lanes import ON_VMAP
from jaxbandits.sweeps.cells import Cell
from jaxbandits.sweeps.workers import Done, Job, Pool

# A chunk aims at the first duration, and may take the second to keep its lanes busy.
_USUAL_SECONDS, _LONGEST_SECONDS = 2.0, 30.0
# A first guess at one pull in every lane, for a tile as wide as its device wants.
_SECONDS_PER_STEP = 1e-4
_CHUNK_BYTES = 2**25
# Well below the compiled programs that a process keeps, so that none is dropped between its turns.
_MOST_PROGRAMS = 12


@dataclasses.dataclass
class Backlog:
    """The runs of one cell that have not been handed out."""

    cell: Cell
    gaps: list[range]
    width: int
    bytes_per_run: int
    likely_pulls: float
    seconds_per_tile: float | None = None

    def take(self, fair_share: float, first_share: float) -> Job:
        """The next chunk. A share is the most that leaves work for the other workers."""
        efficient, most = self.cell.experiment.tiles
        capacity = max(min(most, _CHUNK_BYTES // (self.width * self.bytes_per_run)), 1)
        seconds = self.seconds_per_tile or self.likely_pulls * _SECONDS_PER_STEP
        tiles = min(efficient, _LONGEST_SECONDS / seconds, first_share / self.width)
        if self.seconds_per_tile:
            tiles = max(tiles, min(_USUAL_SECONDS / seconds, fair_share / self.width))
        size, gap = min(math.ceil(tiles), capacity) * self.width, self.gaps[0]
        if len(gap) <= min(1.25 * size, capacity * self.width):
            size = len(gap)
        self.gaps[:1] = [gap[size:]] if gap[size:] else []
        return Job(self.cell, gap[:size], capacity * self.width, self.width, ON_VMAP.value)


def _turns(backlogs: list[Backlog]) -> Iterator[Backlog]:
    """Cells take turns until they are handed out, so that the pace so far predicts the rest."""
    programs = collections.defaultdict(list)
    for backlog in backlogs:
        leaves, structure = jax.tree.flatten(backlog.cell.task)
        programs[structure, *map(np.shape, leaves)].append(backlog)
    groups = list(programs.values())
    while groups := [left for group in groups if (left := [x for x in group if x.gaps])]:
        for group in groups[:_MOST_PROGRAMS]:
            yield from group


def work_through(
    backlogs: list[Backlog], pool: Pool, keep: Callable[[Job, Done], None], progress: bool | None
) -> None:
    """Calls `keep` on each finished chunk, in this thread. An error drops only unfinished ones."""
    from tqdm.auto import tqdm

    total = unassigned = sum(len(gap) for backlog in backlogs for gap in backlog.gaps)
    turns = _turns(backlogs)
    pending: dict[Future[Done], tuple[Backlog, Job]] = {}
    hidden = None if progress is None else not progress
    with tqdm(total=total, unit="run", unit_scale=True, smoothing=0, disable=hidden) as bar:
        while unassigned or pending:
            workers = pool.size()
            # Cells differ in cost, so several of them are cut finer than one.
            pieces = workers * min(len(backlogs), workers, 2)
            # One more than the workers, so that none waits while a chunk is written.
            while unassigned and len(pending) <= workers:
                backlog = next(turns)
                job = backlog.take(unassigned / workers, total / pieces)
                unassigned -= len(job.runs)
                pending[pool.submit(job)] = backlog, job
            # The timeout lets in Ctrl-C on Windows, and workers that have just joined.
            finished, _ = wait(pending, timeout=1, return_when=FIRST_COMPLETED)
            bar.refresh()
            for future in sorted(finished, key=lambda future: future.exception() is not None):
                (backlog, job), done = pending.pop(future), future.result()
                keep(job, done)
                backlog.seconds_per_tile = done.seconds / math.ceil(len(job.runs) / job.width)
                bar.update(len(job.runs))

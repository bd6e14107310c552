"""Refusing, before any work, a study that could not be finished."""

import shutil
from pathlib import Path

from jaxbandits.sweeps.planning.layout import Layout

MOST_CELLS = 100_000
_MOST_RUNS = 2**30
# A chunk's header, and the rounding up of its file and its folder to whole blocks.
_BYTES_PER_CELL = 12_000
# A block of one run's noise, assessments and keys, in either precision.
_BYTES_PER_LANE = 4_000


def _in_units(size: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if size < 1000:
            return f"{size:.3g} {unit}"
        size /= 1000
    return f"{size:,.1f} TB"


def _refuse(layout: Layout, needed: int, free: int, where: str) -> None:
    if needed > free:
        raise ValueError(
            f"the study is too large: {layout.size:,} cells of {layout.runs:,} runs need "
            f"{_in_units(needed)} of {where}, and {_in_units(free)} is free"
        )


def require_few_cells(count: int) -> None:
    if count > MOST_CELLS:
        raise ValueError(
            f"the study is too large: algorithms × instances × grid points is {count:,}, "
            f"over the limit of {MOST_CELLS:,}"
        )


def require_within_limits(layout: Layout) -> None:
    require_few_cells(layout.size)
    if layout.runs > _MOST_RUNS:
        raise ValueError(f"runs must be at most {_MOST_RUNS:,}, got {layout.runs:,}")


def require_memory(layout: Layout, lanes: int = 0) -> None:
    """`lanes` are those of all the tiles that this machine's memory holds at once."""
    import proclimits
    import psutil

    needed = layout.nbytes + lanes * (_BYTES_PER_LANE + 4 * layout.bytes_per_run)
    where = f"memory, with {lanes:,} runs in tiles at once" if lanes else "memory"
    _refuse(layout, needed, psutil.virtual_memory().available, where)
    if budget := proclimits.get_memory_budget():
        _refuse(layout, needed, budget.available, f"the container's or job's {where}")


def require_disk(layout: Layout, missing: list[int], folder: Path) -> None:
    """For the runs that each cell is `missing`, and the gathered copy of all results."""
    needed = len(missing) * _BYTES_PER_CELL + sum(missing) * (layout.bytes_per_run + 4)
    existing = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    _refuse(layout, needed + layout.nbytes, shutil.disk_usage(existing).free, "disk")

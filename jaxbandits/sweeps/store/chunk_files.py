"""A chunk as a classic netCDF file, named by its runs and a checksum."""

import hashlib
import io
import json
import re
from pathlib import Path
from typing import Any

import numpy as np

from jaxbandits.sweeps.planning.layout import Layout
from jaxbandits.sweeps.running.results import Chunk

# The folder of chunks with several cells. A chunk of one is in the folder named for that cell.
PACKED = "packed"


def _file_name(folder: str, runs: range, content: bytes) -> str:
    # The checksum covers the file's place too, so that a moved chunk cannot pass for another.
    checksum = hashlib.sha256(f"{folder}/{runs.start}-{runs.stop}".encode() + content)
    return f"{runs.start}-{runs.stop}-{checksum.hexdigest()[:24]}.nc"


def runs_in(path: Path) -> range | None:
    match = re.fullmatch(r"([0-9]+)-([0-9]+)-[0-9a-f]+\.nc", path.name)
    return range(int(match[1]), int(match[2])) if match else None


def encode(chunk: Chunk, layout: Layout, labels: list[dict[str, Any]]) -> tuple[Path, bytes]:
    """The folder and name of the file, and its content."""
    import xarray

    axes = {name: list(sizes) for name, (sizes, _) in layout.variables().items()}
    arrays = chunk.arrays | ({layout.hardness_name: chunk.hardness} if layout.hardness_name else {})
    variables = {name: (["cell", *axes.get(name, [])], array) for name, array in arrays.items()}
    coordinates = {"run": np.arange(chunk.runs.start, chunk.runs.stop, dtype=np.int32)}
    other = {"delta": layout.delta} if layout.delta else {"time": layout.times}
    data = xarray.Dataset(variables, coordinates | other)
    folder, notes = PACKED, {"cells": chunk.cells, "labels": labels, "made_with": chunk.made_with}
    if len(chunk.cells) == 1:
        data, folder = data.squeeze("cell"), chunk.cells[0]
        notes = {"labels": labels[0], "made_with": chunk.made_with}
    data.attrs = {name: json.dumps(note) for name, note in notes.items()}
    content = bytes(data.to_netcdf(engine="scipy"))
    return Path(folder, _file_name(folder, chunk.runs, content)), content


def _opened(path: Path, runs: range | None) -> tuple[Any, list[str]] | None:
    """The data and its cells, or None if the file is damaged."""
    import xarray

    folder, content = path.parent.name, path.read_bytes()
    if runs is None or path.name != _file_name(folder, runs, content):
        return None
    data = xarray.load_dataset(io.BytesIO(content), engine="scipy")
    return data, json.loads(data.attrs["cells"]) if folder == PACKED else [folder]


def decode(path: Path, runs: range, layout: Layout) -> Chunk | None:
    """None if the file is damaged."""
    if (opened := _opened(path, runs)) is None:
        return None
    data, cells = opened
    arrays = {str(name): variable.values for name, variable in data.data_vars.items()}
    if path.parent.name != PACKED:
        arrays = {name: array[None] for name, array in arrays.items()}
    constant = layout.hardness_name
    hardness = arrays.pop(constant) if constant else np.full(len(cells), np.nan)
    return Chunk(cells, runs, arrays, hardness, json.loads(data.attrs["made_with"]))


def algorithms_in(path: Path) -> dict[str, str]:
    """That of each of its cells; of none if the file is damaged."""
    if (opened := _opened(path, runs_in(path))) is None:
        return {}
    data, cells = opened
    labels = json.loads(data.attrs["labels"])
    labels = labels if path.parent.name == PACKED else [labels]
    return {cell: own["algorithm"] for cell, own in zip(cells, labels, strict=True)}

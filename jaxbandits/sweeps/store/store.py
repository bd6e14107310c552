"""A folder of results, which is whole after a kill at any moment.

Everything is written under a temporary name and then renamed, while holding a lock that the
system releases when its process dies, if the disk has `flock`. The lock is never held while
computing, and reading takes none.

A lock that stays taken gives a warning after 10 seconds, and an error after 10 minutes. Two writers
both finish with the right results, but may compute the same runs. Nothing is pickled. Format 2 has
these files:

- `jaxbandits.json`: `format`; the `configuration` of every name so far; the `layout`, with the axes
  and the cell at each (algorithm, instance, grid point) in row-major order; `made_with` and
  `tile_widths`; digests of the `gathered` copy; optionally `programs` and `sources`, digests of
  users' code as traced and as written; and a `checksum`.
- `chunks/CELL/FIRST-END-SUM.nc`: runs FIRST to END − 1 of one cell, in classic netCDF, with JSON
  attributes `labels` and `made_with`. CELL is a digest of all that the runs depend on. SUM is the
  first 24 hex digits of the SHA-256 of `CELL/FIRST-END` followed by the file. Chunks may overlap.
- `chunks/packed/FIRST-END-SUM.nc`: the same runs of several cells, along a first axis `cell`. The
  JSON attributes `cells` and `labels` list them, and `packed` stands for CELL in SUM.
- `results.zarr`: the whole dataset in Zarr format 2, written when the study is finished. It is a
  copy, which the next call rebuilds if it is missing or damaged.
- `jaxbandits.lock` and `jaxbandits.tmp`: the lock, and files not yet renamed into place.

Format 1 lacks `chunks/packed`, and becomes format 2 when it is next written to. Only a sweep with a
budget or a grid over instances has format 3, whose `layout` adds `budget`, or `instance_axes` and
`variants`. An identification has format 4, whose `layout` adds the `tests` of its cells, and whose
CELL covers the defaults that it resolved. One made in an earlier format keeps that format, and the
defaults of release 0.2.0.
"""

import contextlib
import errno
import hashlib
import os
import shutil
import uuid
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jaxbandits.sweeps.identity.description import digest
from jaxbandits.sweeps.planning.layout import Layout
from jaxbandits.sweeps.planning.limits import require_memory
from jaxbandits.sweeps.running.results import Chunk, Results
from jaxbandits.sweeps.store import chunk_files
from jaxbandits.sweeps.store.manifest import Manifest, require_no_mixing

if TYPE_CHECKING:
    from xarray import Dataset

_MANIFEST, _CHUNKS, _GATHERED = "jaxbandits.json", "chunks", "results.zarr"
_LOCK, _UNFINISHED = "jaxbandits.lock", "jaxbandits.tmp"
# A wait for the lock is reported after the first, and given up after the second.
_QUIET_SECONDS, _MOST_SECONDS = 10.0, 600.0


class Store:
    def __init__(self, folder: Any) -> None:
        if not isinstance(folder, str | os.PathLike) or folder == "":
            raise TypeError(f"store must be the path of a folder, got {folder!r:.60}")
        if "://" in str(folder):
            raise ValueError(f"store must be a folder on a mounted disk, got {folder!r}")
        self.folder = Path(folder).expanduser()
        self.damaged: list[Path] = []
        self.replacing: list[str] = []  # the algorithms whose old runs count until the new are done
        self.known: dict[bytes, Manifest] = {}  # the last seen, since a large one is slow to check

    def manifest(self) -> Manifest | None:
        """None for a store that is yet to be made."""
        names = os.listdir(self.folder) if self.folder.exists() else []
        if _MANIFEST in names:
            text = (path := self.folder / _MANIFEST).read_bytes()
            self.known = {text: self.known.get(text) or Manifest.read(text, path)}
            return self.known[text]
        others = {name for name in names if not name.startswith(".")} - {_LOCK, _UNFINISHED}
        if others not in (set(), {_CHUNKS}, {_CHUNKS, _GATHERED}):
            raise ValueError(f"{self.folder} holds other files, and is not the store of a sweep")
        return None

    def fill(self, results: Results) -> None:
        """Adds the sound chunks that the results have a place for."""
        wanted = {chunk_files.PACKED, *results.filled}
        for folder in sorted((self.folder / _CHUNKS).glob("*")):
            for path in sorted(folder.glob("*.nc")):
                runs = chunk_files.runs_in(path)
                if runs is None or folder.name not in wanted or runs.start >= results.layout.runs:
                    results.left_out |= runs is not None
                    continue
                with contextlib.suppress(FileNotFoundError):  # another writer found it damaged
                    if chunk := chunk_files.decode(path, runs, results.layout):
                        results.add(chunk)
                    else:
                        self.damaged.append(path)
        if self.damaged:
            warnings.warn(
                f"ignoring {len(self.damaged)} damaged chunk(s), such as {self.damaged[0]}; "
                "a sweep computes their runs again",
                stacklevel=4,
            )

    def read(self, manifest: Manifest) -> Results:
        require_memory(manifest.layout)
        self.fill(results := Results(manifest.layout))
        return results

    def intact_copy(self, manifest: Manifest) -> "Dataset | None":
        import xarray

        if manifest.gathered != _state(manifest.layout, self.folder / _GATHERED):
            return None
        copy = xarray.load_dataset(self.folder / _GATHERED, engine="zarr")
        del copy.attrs["format"]
        return copy

    def register(self, call: Manifest, *, allow_mixed: bool) -> None:
        """Adds a call to the manifest, or refuses it. A replacement is only checked."""
        # Writing nothing needless lets a finished store open on a disk that is read-only.
        if self._merged(call, allow_mixed) != self.manifest() and not self.replacing:
            with self._writing():
                self._declare(self._merged(call, allow_mixed))

    def _merged(self, call: Manifest, allow_mixed: bool) -> Manifest:
        if (stored := self.manifest()) is None:
            return call
        stored = stored.without(self.replacing)
        stored.require_same_configuration(call, self.folder)
        require_no_mixing([] if allow_mixed else stored.mismatches(call))
        return stored.merged(call)

    def finish_replacing(self, call: Manifest) -> None:
        """One rename turns the store from the old runs to the new, and only then do the old go."""
        with self._writing():
            current, stale = set(call.layout.cells), []
            for path in (self.folder / _CHUNKS).glob("*/*.nc"):
                if path.parent.name in current:
                    continue
                owners = chunk_files.algorithms_in(path)
                replaced = owners and set(owners.values()) <= set(self.replacing)
                if replaced and current.isdisjoint(owners):
                    stale.append(path)
            self._declare(self._merged(call, allow_mixed=True))
            for path in stale:
                path.unlink()
        self.replacing = []

    def add(self, chunk: Chunk, layout: Layout, labels: list[dict[str, Any]]) -> None:
        name, content = chunk_files.encode(chunk, layout, labels)
        with self._writing():
            while self.damaged:
                self.damaged.pop().unlink(missing_ok=True)
            self._put(self.folder / _CHUNKS / name, content)

    def gather(self, data: "Dataset", layout: Layout) -> None:
        """Keeps a copy of the whole study that xarray opens in one call. `data` may be a part."""
        target, stored = self.folder / _GATHERED, self.manifest()
        if stored is None or stored.gathered == _state(stored.layout, target):
            return
        if not os.access(self.folder, os.W_OK):  # a finished store opens on any disk
            return
        if stored.layout != layout:
            try:
                layout, results = stored.layout, self.read(stored)
            except ValueError:  # a study made in parts need not fit in memory as a whole
                return
            if results.missing():
                return
            data = results.dataset(stored.configuration_of_layout())
        with self._writing():
            fresh, stale = self._temporary(), self._temporary()
            encoding = {name: _zarr_encoding(array) for name, array in data.variables.items()}
            data.assign_attrs(format=layout.format).to_zarr(
                fresh, zarr_format=2, encoding=encoding, consolidated=True, write_empty_chunks=True
            )
            stored = self.manifest()
            if stored is not None and stored.layout == layout:
                manifest = stored._replace(gathered=_state(layout, fresh))
                if target.exists():
                    target.rename(stale)
                fresh.rename(target)
                self._declare(manifest)

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            with _locked(self.folder / _LOCK):
                # Only the holder of the lock writes here, so whatever is found was abandoned.
                unfinished = self.folder / _UNFINISHED
                shutil.rmtree(unfinished, ignore_errors=True)
                unfinished.mkdir(exist_ok=True)
                try:
                    yield
                finally:
                    shutil.rmtree(unfinished, ignore_errors=True)
        except OSError as error:
            raise OSError(
                error.errno,
                f"cannot write to the store {self.folder}: {error.strerror}. "
                "Finished chunks are kept, and the same call will resume",
            ) from error

    def _declare(self, manifest: Manifest) -> None:
        self._put(self.folder / _MANIFEST, text := manifest.to_bytes())
        self.known = {text: manifest}

    def _temporary(self) -> Path:
        return self.folder / _UNFINISHED / uuid.uuid4().hex

    def _put(self, path: Path, content: bytes) -> None:
        temporary = self._temporary()
        with temporary.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        path.parent.mkdir(parents=True, exist_ok=True)
        temporary.replace(path)


def _locked(path: Path) -> contextlib.AbstractContextManager[Any]:
    import filelock

    lock = filelock.FileLock(path)
    with contextlib.suppress(filelock.Timeout):
        return lock.acquire(_QUIET_SECONDS)
    # Without `flock` the lock is the file's being there, and that outlives a killed writer.
    remedy = f"If no other sweep is writing there, the disk may lack flock: delete {path}"
    warnings.warn(f"waiting for the store's lock. {remedy}", stacklevel=2)
    with contextlib.suppress(filelock.Timeout):
        return lock.acquire(_MOST_SECONDS - _QUIET_SECONDS)
    raise OSError(errno.ETIMEDOUT, f"its lock stayed taken for {_MOST_SECONDS:g} s. {remedy}")


def _zarr_encoding(array: Any) -> dict[str, Any]:
    """Pieces of about a million values, so that writing needs little memory."""
    lengths: list[int] = []
    room = 2**20
    for length in reversed(array.shape):
        lengths.insert(0, max(min(length, room), 1))
        room //= lengths[0]
    return {"chunks": tuple(lengths)}


def _state(layout: Layout, copy: Path) -> list[str]:
    # The last word has copies without their chunks of zeros made again, as zarr 2 misreads them.
    return [digest([*layout.as_data().values()]), _digest_of_folder(copy), "every chunk"]


def _digest_of_folder(folder: Path) -> str:
    files = {}
    for path in filter(Path.is_file, folder.rglob("*")):
        with contextlib.suppress(FileNotFoundError):  # another writer is replacing the folder
            files[path.relative_to(folder).as_posix()] = hashlib.sha256(path.read_bytes())
    return digest({name: checksum.hexdigest() for name, checksum in files.items()})

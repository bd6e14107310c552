"""What a store says about itself, and whether a call may read or extend it."""

import itertools
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from jaxbandits.sweeps import traces
from jaxbandits.sweeps.cells import CheckedSweep
from jaxbandits.sweeps.description import as_json, differences, digest, without_code
from jaxbandits.sweeps.layout import Layout
from jaxbandits.sweeps.traces import Programs

NEWEST_FORMAT = 3
# Results differ unless these agree. So must the tile width, which is each instance's own.
DECISIVE = ("jax_version", "device", "random_streams")


class Manifest(NamedTuple):
    configuration: dict[str, Any]  # the settings, and every algorithm and instance ever asked for
    layout: Layout  # what `load` gives
    made_with: dict[str, list[Any]]
    tile_widths: dict[str, list[int]]
    gathered: list[str] | None = None  # digests of the layout and the files of the gathered copy
    programs: Programs | None = None

    @classmethod
    def of(
        cls, study: CheckedSweep, made_with: Mapping[str, Any], tile_widths: Mapping[str, Any]
    ) -> "Manifest":
        versions = _united({}, {name: made_with[name] for name in DECISIVE})
        widths = _united({}, tile_widths)
        return cls(
            study.configuration, study.layout, versions, widths, None, study.programs or None
        )

    @classmethod
    def read(cls, text: bytes, path: Path) -> "Manifest":
        try:
            content = json.loads(text)
            version, checksum = content["format"], content.pop("checksum", None)
        except (ValueError, TypeError, KeyError):
            version = checksum = content = None
        if isinstance(version, int) and version > NEWEST_FORMAT:
            raise ValueError(f"{path.parent} has format {version}; upgrade jaxbandits to open it")
        if checksum != digest(content):
            raise ValueError(
                f"{path} is damaged. Delete it and repeat the call, which will find its chunks"
            )
        content["layout"] = Layout(**content["layout"])
        return cls._make(content.get(name) for name in cls._fields)

    def to_bytes(self) -> bytes:
        content = {"format": self.layout.format, **self._asdict(), "layout": self.layout.as_data()}
        content["checksum"] = digest(content, depth=3)
        # The rest keeps the order of its keys, which is that of the grid's axes.
        configuration = as_json(content.pop("configuration"), depth=2)
        return f'{json.dumps(content)[:-1]}, "configuration": {configuration}}}'.encode()

    def require_same_configuration(self, call: "Manifest", folder: Path) -> None:
        stored, given = self.configuration, call.configuration
        found = [differences(stored["settings"], given["settings"])] + [
            differences(stored[group][name], description, f"{group}[{name!r}]")
            for group in ("algorithms", "instances")
            for name, description in given[group].items()
            if name in stored[group]
        ]
        changed = [
            f"the code of algorithms[{name!r}], or a value that it reads, has changed"
            for name in call.programs or ()
            if traces.agree(self.programs, call.programs, name) is False
            and stored["algorithms"].get(name) == given["algorithms"][name]
        ]
        found.append(iter(changed))
        if first := list(itertools.islice(itertools.chain(*found), 4)):
            raise ValueError(
                f"the store {folder} was made with another configuration: {'; '.join(first)}. "
                "Use another store, or another name for a changed algorithm or instance"
            )

    def recall(self, algorithms: dict[str, Any], programs: Programs) -> dict[str, Any]:
        """The descriptions, but the store's own for code that is worded anew and computes alike."""
        stored = self.configuration["algorithms"]
        return algorithms | {
            name: stored[name]
            for name, description in algorithms.items()
            if traces.agree(self.programs, programs, name)
            and without_code(stored[name]) == without_code(description)
        }

    def mismatches(self, other: "Manifest") -> list[str]:
        """What the other would compute with, and this store was not made with."""
        pairs = {name: (self.made_with.get(name), new) for name, new in other.made_with.items()}
        pairs |= {
            f"tile_width of {name!r}": (self.tile_widths.get(name), new)
            for name, new in other.tile_widths.items()
        }
        return [
            f"{name} is {' or '.join(map(str, old))} so far but {new[0]} here"
            for name, (old, new) in pairs.items()
            if old and not set(new) <= set(old)
        ]

    def merged(self, other: "Manifest") -> "Manifest":
        """With all that the other adds. Asking for only a part of a study does not shrink it."""
        configuration = {
            group: entries | other.configuration[group]
            for group, entries in self.configuration.items()
        }
        is_part = self.layout.covers(other.layout) and not other.layout.covers(self.layout)
        return Manifest(
            configuration,
            self.layout if is_part else other.layout,
            _united(self.made_with, other.made_with),
            _united(self.tile_widths, other.tile_widths),
            self.gathered,
            traces.united(self.programs, other.programs),
        )

    def configuration_of_layout(self) -> dict[str, Any]:
        names = {"algorithms": self.layout.algorithms, "instances": self.layout.variant_names}
        chosen = {x: {name: self.configuration[x][name] for name in names[x]} for x in names}
        return self.configuration | chosen


def _united(old: Mapping[str, Any], new: Mapping[str, Any]) -> dict[str, list[Any]]:
    return {name: sorted({*old.get(name, ()), *new.get(name, ())}) for name in (*old, *new)}


def require_no_mixing(mismatches: list[str]) -> None:
    if mismatches:
        raise ValueError(
            f"new runs would not be made like the others: {'; '.join(mismatches[:4])}. "
            "To add them all the same, give allow_mixed=True (--allow-mixed)"
        )

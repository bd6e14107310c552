"""What a store says about itself, and whether a call may read or extend it."""

import itertools
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import jax

from jaxbandits.sweeps.identity.code_digests import Programs, agree, read_alike, united
from jaxbandits.sweeps.identity.description import as_json, differences, digest, without_code
from jaxbandits.sweeps.planning.cells import CheckedSweep
from jaxbandits.sweeps.planning.layout import Layout
from jaxbandits.sweeps.store.joining import joined

NEWEST_FORMAT = 4
# Results differ unless these agree. So must the tile width, which is each instance's own.
DECISIVE = ("jax_version", "device", "random_streams")


class Manifest(NamedTuple):
    configuration: dict[str, Any]  # the settings, and every algorithm and instance ever asked for
    layout: Layout  # what `load` gives
    made_with: dict[str, list[Any]]
    tile_widths: dict[str, list[int]]
    gathered: list[str] | None = None  # digests of the layout and the files of the gathered copy
    programs: Programs | None = None
    sources: Programs | None = None

    @classmethod
    def of(
        cls, study: CheckedSweep, made_with: Mapping[str, Any], tile_widths: Mapping[str, Any]
    ) -> "Manifest":
        versions = _all_values({}, {name: made_with[name] for name in DECISIVE})
        widths = _all_values({}, tile_widths)
        code = study.programs or None, study.sources or None
        return cls(study.configuration, study.layout, versions, widths, None, *code)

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
        old, new = self.layout, call.layout
        if old.delta and new.delta and bool(old.tests) != bool(new.tests):
            raise ValueError(f"another release has just made the store {folder}; repeat the call")
        found = [differences(stored["settings"], given["settings"])] + [
            differences(stored[group][name], description, f"{group}[{name!r}]")
            for group in ("algorithms", "instances")
            for name, description in given[group].items()
            if name in stored[group]
        ]
        changed = [
            f"the code of algorithms[{name!r}], or a value that it reads, has changed"
            for name in call.programs or ()
            if agree(self.programs, call.programs, name) is False
            and stored["algorithms"].get(name) == given["algorithms"][name]
        ]
        found.append(iter(changed))
        if first := list(itertools.islice(itertools.chain(*found), 4)):
            unsure = self._is_foreign and not self.sources and "the code of" in first[0]
            hint = ". If only Python has changed, give allow_mixed=True (--allow-mixed)" * unsure
            raise ValueError(
                f"the store {folder} was made with another configuration: {'; '.join(first)}. "
                "Name what the store has, use another store, give a changed algorithm or instance "
                "another name, or make an algorithm's runs again with replace= (--replace)" + hint
            )

    def has_algorithm(self, name: str, configuration: dict[str, Any], programs: Programs) -> bool:
        """Whether that of a call is the one whose runs are stored."""
        same = self.configuration["algorithms"].get(name) == configuration["algorithms"][name]
        return same and agree(self.programs, programs, name) is not False

    def edited(self, study: CheckedSweep, names: list[str]) -> list[str]:
        """Those of the names whose stored runs the study replaces. It must redo them all."""
        names = [x for x in names if x in self.configuration["algorithms"]]
        names = [x for x in names if not self.has_algorithm(x, study.configuration, study.programs)]
        old, new = self.layout, study.layout
        lacking = [
            f"the {axis} {label!r}"
            for axis, labels in old.axes.items()
            for label in labels
            if axis != "algorithm" and label not in new.axes.get(axis, ())
        ] + [f"runs={old.runs}"] * (new.runs < old.runs)
        if lacking and set(names) & set(old.algorithms):
            raise ValueError(
                f"replacing {names[0]!r} would leave a hole in the store; the call needs "
                f"{', '.join(lacking[:4])} too"
            )
        return names

    def without(self, algorithms: list[str]) -> "Manifest":
        """With no word of what these are. Their places in the layout stay, to be filled anew."""

        def rest(entries: Any, prefix: str = "") -> Any:
            dropped = {prefix + name for name in algorithms}
            return entries and {name: x for name, x in entries.items() if name not in dropped}

        configuration = self.configuration | {"algorithms": rest(self.configuration["algorithms"])}
        programs, sources = rest(self.programs), rest(self.sources, "algorithms ")
        return self._replace(configuration=configuration, programs=programs, sources=sources)

    @property
    def _is_foreign(self) -> bool:
        return jax.__version__ not in self.made_with.get("jax_version", ())

    def recall(
        self, configuration: dict[str, Any], programs: Programs, sources: Programs, *, trust: bool
    ) -> dict[str, Any]:
        """The descriptions, but the store's own for code that is worded anew and computes alike.

        With `trust`, so is code that a store from another JAX has no means to compare.
        """

        def known(group: str, name: str, given: object) -> Any:
            stored = self.configuration[group]
            stored = stored if group == "settings" else stored.get(name)
            entry = f"{group} {name}"
            if entry not in sources or without_code(stored) != without_code(given):
                return given
            alike = agree(self.programs, programs, name) if group == "algorithms" else None
            if alike is None:
                alike = read_alike(self.sources, sources, entry)
            return stored if alike or (alike is None and trust and self._is_foreign) else given

        return {"settings": known("settings", "", configuration["settings"])} | {
            group: {name: known(group, name, x) for name, x in configuration[group].items()}
            for group in ("instances", "algorithms")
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
        return Manifest(
            configuration,
            joined(self.layout, other.layout),
            _all_values(self.made_with, other.made_with),
            _all_values(self.tile_widths, other.tile_widths),
            self.gathered,
            united(self.programs, other.programs),
            united(self.sources, other.sources),
        )

    def configuration_of_layout(self) -> dict[str, Any]:
        names = {"algorithms": self.layout.algorithms, "instances": self.layout.variant_names}
        chosen = {x: {name: self.configuration[x][name] for name in names[x]} for x in names}
        return self.configuration | chosen


def _all_values(old: Mapping[str, Any], new: Mapping[str, Any]) -> dict[str, list[Any]]:
    return {name: sorted({*old.get(name, ()), *new.get(name, ())}) for name in (*old, *new)}


def require_no_mixing(mismatches: list[str]) -> None:
    if mismatches:
        raise ValueError(
            f"new runs would not be made like the others: {'; '.join(mismatches[:4])}. "
            "To add them all the same, give allow_mixed=True (--allow-mixed)"
        )

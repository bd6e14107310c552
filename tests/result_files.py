"""What the commands make of files in the working folder, before they compute anything."""

import argparse
import json
from pathlib import Path

import pytest

from jaxbandits.cli.commands import advise
from jaxbandits.cli.main import main
from jaxbandits.cli.options.results import experiment_from
from jaxbandits.cli.reading import reader, source


def save(files):
    for name, content in files.items():
        Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())


def read(line, **files):
    save(files)
    advise.add_arguments(parser := argparse.ArgumentParser())
    return experiment_from(parser.parse_args(line.split()))


def in_chunks(monkeypatch, characters):
    monkeypatch.setattr(source, "_BLOCK_CHARACTERS", characters)
    monkeypatch.setattr(reader, "_TOP_ROWS", 3)


def counted(experiment):
    names, trials, totals, _ = experiment.counts
    return dict(zip(names, zip(trials, totals, strict=True), strict=True))


def failed(experiment):
    """The notes of the checks that failed."""
    return " ".join(doubt.note for doubt in experiment.doubts if doubt.plain)


def lines(text):
    return text.replace(" / ", "\n") + "\n"


@pytest.fixture
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def invoke(capsys):
    """What it prints, or its one line of refusal."""

    def run(line, **files):
        save(files)
        status, (out, err) = main(line.split()), capsys.readouterr()
        assert not status or (status == 2 and err.count("\n") == 1 and not out)
        return err if status else json.loads(out) if "--json" in line else out

    return run

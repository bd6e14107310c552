"""The manual's snippets and the docstrings' examples run, and print what it shows."""

import inspect
import pkgutil
import re
import shlex
import textwrap
from pathlib import Path

import pytest

import jaxbandits as jb
from jaxbandits.cli.main import main

ROOT = Path(__file__).parent.parent
API = ROOT / "docs/api.md"
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
LONG_RUNNING = {"README", "tuning", "tutorial-sweep", "tutorial-threshold"}
COSTLY = {"api", "sweeps", "tuning", "tutorial-sweep", "tutorial-threshold"}
NUMBER = re.compile(r"\d+(?:\.\d+)?")


def text(path):
    return path.read_text(encoding="utf-8")


def blocks(page, opening):
    return re.findall(rf"^```{opening}\n(.*?)^```", text(page), re.S | re.M)


def examples(path, options):
    """Those of an entry of the API page, and of the members that it lists."""
    value = pkgutil.resolve_name(path)
    members = re.findall(r"\w+", "".join(re.findall(r" members: \[(.*)\]", options)))
    for own in value, *(getattr(value, name) for name in members):
        if example := (own.__doc__ or "").partition("Example:\n")[2]:
            yield textwrap.dedent(example)


def snippets(page):
    parts = re.findall(r"^```python\n(.*?)^```|^::: (\S+)((?:\n [^\n]*)*)", text(page), re.S | re.M)
    return [x for code, *entry in parts for x in ([code] if code else examples(*entry))]


@pytest.mark.slow
@pytest.mark.parametrize(
    "page",
    [
        pytest.param(
            page,
            id=page.name,
            marks=[pytest.mark.as_users] * (page.stem in LONG_RUNNING)
            + [pytest.mark.long] * (page.stem in COSTLY),
        )
        for page in PAGES
        if snippets(page)
    ],
)
def test_snippets(page, tmp_path, output_of):
    script = tmp_path / "snippets.py"
    script.write_text("\n".join(snippets(page)), encoding="utf-8")
    printed = output_of(script)
    if shown := "".join(blocks(page, 'text title="Output"')):
        assert NUMBER.split(printed) == NUMBER.split(shown)
        # Another processor rounds differently, which changes some runs of a simulation.
        for found, expected in zip(*map(NUMBER.findall, (printed, shown)), strict=True):
            last_digit = 10.0 ** -len(expected.partition(".")[2])
            assert float(found) == pytest.approx(float(expected), rel=0.1, abs=last_digit), printed


@pytest.mark.slow
@pytest.mark.parametrize(
    "session",
    [session for page in PAGES for session in blocks(page, "console")],
    ids=lambda session: re.search(r"jaxbandits (\w+)", session)[1],
)
def test_commands_print_what_is_shown(session, tmp_path, monkeypatch, capsys, float32):
    monkeypatch.chdir(tmp_path)
    for step in re.split(r"^\$ ", session, flags=re.M)[1:]:
        line, _, shown = step.partition("\n")
        program, *arguments = shlex.split(line)
        if program == "cat":
            (tmp_path / arguments[0]).write_text(shown, encoding="utf-8")
        else:
            assert (program, main(arguments)) == ("jaxbandits", 0)
            assert capsys.readouterr().out == shown


def test_the_readme_links_to_every_page():
    """`zensical build` checks the links within the manual."""
    linked = {ROOT / path for path in re.findall(r"\]\((docs/\S+\.md)\)", text(PAGES[0]))}
    assert linked == set(PAGES[1:]) - {ROOT / "docs/index.md"}


def public_names(module, prefix):
    for name in module.__all__:
        value = getattr(module, name)
        if inspect.ismodule(value):
            yield from public_names(value, f"{prefix}.{name}")
        else:
            yield f"{prefix}.{name}"


def test_every_public_name_has_one_entry_with_a_docstring():
    entries = re.findall(r"^::: (\S+)", text(API), re.M)
    for name in public_names(jb, "jaxbandits"):
        assert entries.count(name) == 1, name
        # A dataclass without a docstring is given its signature as one.
        value = pkgutil.resolve_name(name)
        assert value.__doc__ and not value.__doc__.startswith(f"{value.__name__}("), name


def test_every_example_in_a_docstring_is_a_snippet_of_the_api_page():
    source = "".join(map(text, ROOT.glob("jaxbandits/**/*.py")))
    written = re.findall(r'^ +Example:\n(.*?)"""', source, re.S | re.M)
    shown = [snippet.split() for snippet in snippets(API)]
    assert written and [example for example in written if example.split() not in shown] == []
    assert not re.search(r"^ *>>> ", source, re.M), "write an Example: section, which gets run"

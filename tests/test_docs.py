"""The manual is current, and its snippets, the docstrings' examples and the scripts all run."""

import contextlib
import inspect
import multiprocessing
import re
import runpy
import sys
from pathlib import Path

import compilation
import pytest

import jaxbandits as jb

ROOT = Path(__file__).parent.parent
API = ROOT / "docs/api.md"
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
SECONDS = 900
ARGUMENTS = {"learn_a_rule.py": ["--quick"]}


def text(path):
    return path.read_text(encoding="utf-8")


def snippets(page):
    return re.findall(r"^```python\n(.*?)^```", text(page), re.S | re.M)


def play(script, folder):
    sys.argv = [str(script), *ARGUMENTS.get(script.name, [])]
    try:
        with contextlib.chdir(folder):
            runpy.run_path(str(script), run_name="__main__")
    except SystemExit as error:
        raise RuntimeError(f"{script.name} exited with {error.code}") from None


@pytest.fixture(scope="module")
def run(request):
    """One process in JAX's default precision, so that scripts share what they compile."""
    effort = request.config.getoption("effort") or "light"
    with multiprocessing.get_context("spawn").Pool(1, compilation.use, (effort,)) as pool:

        def run(script, folder):
            try:
                pool.apply_async(play, (script, folder)).get(SECONDS)
            except multiprocessing.TimeoutError:
                pool.terminate()  # or every later script would wait as long
                raise

        yield run


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if snippets(page)], ids=lambda p: p.name)
def test_snippets(page, run, tmp_path):
    script = tmp_path / "snippets.py"
    script.write_text("\n".join(snippets(page)), encoding="utf-8")
    run(script, tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("script", sorted(ROOT.glob("examples/*.py")), ids=lambda p: p.name)
def test_examples(script, run, tmp_path):
    run(script, tmp_path)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", re.sub(r"```.*?```", "", text(page), flags=re.S), re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda p: p.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]*))?\)", text(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_api_page_is_current():
    """Building it also fails if an entry has no docstring."""
    built = runpy.run_path(str(ROOT / "docs/build_api.py"))["page"]()
    is_current = text(API) == built
    assert is_current, "run python docs/build_api.py"


def public_names(module, prefix):
    for name in module.__all__:
        value = getattr(module, name)
        if inspect.ismodule(value):
            yield from public_names(value, f"{prefix}.{name}")
        else:
            yield f"{prefix}.{name}"


def test_every_public_name_has_one_entry():
    assert sorted(re.findall(r"^### `(.*)`", text(API), re.M)) == sorted(public_names(jb, "jb"))


def test_every_example_in_a_docstring_is_a_snippet_of_the_api_page():
    source = "".join(map(text, ROOT.glob("jaxbandits/**/*.py")))
    examples = re.findall(r'^ +Example:\n(.*?)"""', source, re.S | re.M)
    shown = [snippet.split() for snippet in snippets(API)]
    assert examples and [example for example in examples if example.split() not in shown] == []
    assert not re.search(r"^ *>>> ", source, re.M), "write an Example: section, which gets run"

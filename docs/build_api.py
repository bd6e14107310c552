"""Writes docs/api.md from the docstrings: `python docs/build_api.py`."""

import functools
import inspect
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jaxbandits as jb

PAGE = Path(__file__).with_name("api.md")

INTRODUCTION = """\
# API reference

Every public name, from its docstring. `python docs/build_api.py` writes this page. Terms and
symbols are in the [glossary](glossary.md).

The examples form one script, which the tests run. Each uses the names set up here and at the head
of its section, and the results of the examples above it.

```python
import jax
import jax.numpy as jnp
import numpy as np
import jaxbandits as jb

key, goal = jax.random.key(0), jb.Best(0.5)
```"""

INDEPENDENT = "bandit = jb.Bandit(jb.Bernoulli(), [0.9, 0.6, 0.3, 0.1])"
LINEAR = "bandit = jb.LinearBandit([[1, 0], [0, 1], [0.6, 0.6], [-1, 0]], [1, 0], noise_std=0.5)"
OWN_RULE = """\
@jb.pytree
class MyRule(jb.SamplingRule):
    def select(self, state, key):
        return jb.argmax(-state.pulls, key), state"""
TUNING = """\
bandit = jb.Bandit(jb.Gaussian(), [0.501, 0])
many = jb.Bandit(jb.Gaussian(), [[0, -0.7, -1.5], [0, -0.501, -0.501]])
rule, threshold = jb.TopTwo(), jb.thresholds.LogLog()"""

# A title, its names, and the code that its examples need. A module stands for all its names.
SECTIONS = [
    ("Bandits", "Bandit LinearBandit LogisticBandit RatingsBandit Problem LinearProblem stack", ""),
    ("Reward families", "Bernoulli Gaussian Poisson Exponential Family check_family", ""),
    ("Parameter sets", "Box Polytope Ball", ""),
    ("Goals", "Best TopM AboveLevel AllGood BeatsControl Goal check_goal", ""),
    ("Ready-made instances", "instances", ""),
    ("Allocations", "optimal_allocation characteristic_time allocation_time", ""),
    ("Alternatives", "closest_alternative", ""),
    ("Designs", "designs", ""),
    ("Bounds", "bounds", ""),
    ("Identification", "identify replay Strategy", LINEAR),
    ("Linear rules", "LeBAI LinGame DKM LinGapE XYStatic XYAdaptive RAGE", LINEAR),
    ("Rules for any bandit", "TrackAndStop TopTwo FrankWolfe Uniform FixedAllocation", INDEPENDENT),
    ("Rules for independent arms", "KLLUCB LUCB KLRacing Racing", INDEPENDENT),
    ("Fixed budget", "explore SuccessiveRejects SequentialHalving UCBE APT ODLinBAI", INDEPENDENT),
    ("Thresholds", "thresholds", ""),
    ("Regret", "minimize_regret UCB1 MOSS KLUCB KLUCBPlus IMED BayesUCB Thompson", INDEPENDENT),
    ("Linear regret", "LinUCB LinTS", ""),
    ("Writing a rule", "SamplingRule State pytree static argmax check_rule plain_vmap", OWN_RULE),
    ("Parts", "parts", ""),
    ("Sweeps", "sweep sweeps", ""),
    ("Tuning", "tuning", TUNING),
    ("Real experiments", "advise Bounded plan", ""),
    ("Plots", "plots", ""),
]

# The public methods and properties. All others are internal.
MEMBERS = {
    "AdaHedge": "start weights update",
    "Bandit": "problem",
    "Family": "divergence sample posterior_sample posterior_quantile",
    "Goal": "answer margins candidates count_pieces",
    "LinearBandit": "problem means values",
    "LogisticBandit": "problem means values",
    "RatingsBandit": "problem means",
    "Recording": "evaluate",
    "SamplingRule": "init select update start observe check assess recommendation",
    "State": "round counts means estimate level",
    "Strategy": "init select update decide",
    "Tracker": "start add next_arm pulled",
}


def entries(names: str) -> Iterator[tuple[str, Any]]:
    for name in names.split():
        value = getattr(jb, name)
        if inspect.ismodule(value):
            yield from ((f"jb.{name}.{own}", getattr(value, own)) for own in value.__all__)
        else:
            yield f"jb.{name}", value


def docstring(name: str, value: Any) -> str:
    # A dataclass without a docstring is given its signature as one.
    if not value.__doc__ or value.__doc__.startswith(f"{name.rpartition('.')[2]}("):
        raise ValueError(f"{name} has no docstring")
    return inspect.cleandoc(value.__doc__)


def escaped(text: str) -> str:
    """Formulas hold marks that Markdown would take for emphasis or HTML."""
    marks = r"(`[^`]*`|\*\*)|([*<])"
    return re.sub(marks, lambda match: match[1] or f"\\{match[2]}", text)


def prose(text: str) -> Iterator[str]:
    for part in re.split(r"\n\n(?=\S)", text):
        heading, _, rest = part.partition(":\n")
        rest = textwrap.dedent(rest)
        if heading == "Example":
            yield f"```python\n{rest}\n```"
        elif heading in ("Args", "Attributes"):
            items = (item.split(": ", 1) for item in re.split(r"\n(?=\S)", rest))
            lines = (f"- `{name}`: {escaped(words)}" for name, words in items)
            yield "\n".join(lines).replace("\n    ", "\n  ")
        else:
            yield escaped(f"Returns: {rest}" if heading == "Returns" else part)


def signature(name: str, value: Any) -> str:
    """The call without annotations, whose text would depend on the versions installed."""
    shown = [
        parameter.replace(annotation=parameter.empty)
        for own, parameter in inspect.signature(value).parameters.items()
        if own != "self" and not own.startswith("_")
    ]
    call = f"{name}{inspect.Signature(shown)}"
    return "```text\n" + textwrap.fill(call, 100, subsequent_indent="    ") + "\n```"


def described(name: str, value: Any, seen: set[type], *, level: int = 3) -> Iterator[str]:
    """An entry, then its members, then the class of its result if that has had no entry."""
    is_result = inspect.isclass(value) and not name.startswith("jb.")
    yield f"{'#' * level} `{name}`"
    if callable(value) and not is_result and value not in (jb.SamplingRule, jb.State):
        yield signature(name, value)
    yield from prose(docstring(name, value))
    if inspect.isclass(value):
        for member in MEMBERS.get(value.__name__, "").split():
            yield from described(
                f"{value.__name__}.{member}", getattr(value, member), seen, level=4
            )
    elif callable(value):
        result = inspect.signature(value).return_annotation
        if inspect.isclass(result) and result.__module__.startswith("jaxbandits"):
            yield f"Returns [`{result.__name__}`](#{anchor(result)})."
            if result not in seen:
                seen.add(result)
                yield from described(result.__name__, result, seen, level=4)


@functools.cache
def public_classes() -> dict[type, str]:
    listed = entries(" ".join(names for _, names, _ in SECTIONS))
    return {value: name for name, value in listed if inspect.isclass(value)}


def anchor(result: type) -> str:
    return public_classes().get(result, result.__name__).replace(".", "").lower()


def page() -> str:
    links = (f"[{title}](#{title.lower().replace(' ', '-')})" for title, _, _ in SECTIONS)
    parts, seen = [INTRODUCTION, " ·\n".join(links)], set(public_classes())
    for title, names, set_up in SECTIONS:
        parts.append(f"## {title}")
        for module in filter(inspect.ismodule, (getattr(jb, name) for name in names.split())):
            parts += prose(docstring(module.__name__, module))
        if set_up:
            parts.append(f"```python\n{set_up}\n```")
        for name, value in entries(names):
            parts += described(name, value, seen)
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")

"""Proven, tuned, calibrated and heuristic thresholds, on instances that no fit has seen."""

import functools
from typing import Any, NamedTuple

import numpy as np
from jax import Array
from matplotlib.figure import Figure

import jaxbandits as jb
from jaxbandits.plots.canvas import REFERENCE
from jaxbandits.reproductions.report import Report, in_parallel
from jaxbandits.tuning.auditing import Audit

RUNS = 10_000
# The tables are for the last δ. The others give the figure its curves.
DELTAS = (0.2, 0.1, 0.05)
# Twice the default, since the threshold must also hold on instances that it was not fitted on.
MARGIN = 0.2
LEAST_SAVING = 3

_THRESHOLDS = ("learned", "LogLog()", "Mixture()", "EValue()", "tuned EValue")
_LABELS = ("calibrated", "heuristic", "proven: Mixture", "proven: EValue", "proven: tuned EValue")
_NOTES = [
    "A first threshold is calibrated on well-spread instances alone. A search finds where it errs "
    "most, and the learned threshold is fitted on that instance and the spread ones.",
    "The audits use other instances and other seeds. Their bounds are exact, and each threshold's "
    "hold together, over the instances and three values of δ, with 95% confidence. Mixture gets a "
    "tenth of the runs and the e-values half; where no error is seen, a bound reflects just that.",
    "The learned threshold is calibrated, not proven: it promises nothing on other problems. The "
    "tuned EValue is fitted on the same instances, and is proven on all.",
]


class _Family(NamedTuple):
    rule: Any
    goal: Any
    spread: Any
    unseen: dict[str, Any]
    lower: Any  # the box that is searched
    upper: Any


class _Result(NamedTuple):
    worst: Any
    history: np.ndarray
    audits: list[Audit]  # for each of `_THRESHOLDS`
    times: np.ndarray  # the characteristic time of each unseen instance


def _independent() -> _Family:
    epsilon = 0.2

    def arms(*gaps: float) -> jb.Bandit:
        return jb.Bandit(jb.Gaussian(), -epsilon * np.array([0, *gaps]))

    spread = jb.stack([arms(2, 3, 4, 5), arms(0.5, 2, 3, 4), arms(1.5, 2.5, 2.5, 5)])
    unseen = {
        "four just wrong": arms(1.005, 1.01, 1.015, 1.02),
        "three just wrong": arms(0.6, 1.001, 1.001, 1.001),
        "one just wrong": arms(1.001, 3, 4, 4),
        "evenly spaced": arms(0.7, 1.4, 2.1, 2.8),
        "clear winner": arms(3, 3.5, 4, 4.5),
    }
    return _Family(jb.TopTwo(variant="EB-TC"), jb.Best(epsilon), spread, unseen, -1, 0)


def _linear() -> _Family:
    epsilon = 0.05
    arms = jb.instances.hard(epsilon).arms

    def at(*theta: float) -> jb.LinearBandit:
        return jb.LinearBandit(arms, np.array(theta))

    def just_wrong(answer: int, best: int, first: float) -> jb.LinearBandit:
        x, y = arms[answer] - (1 - 1.005 * epsilon) * arms[best]
        return at(first, -first * x / y)

    spread = jb.stack([at(1, -0.3), at(1.1, 0.2), at(1, 0.7)])
    unseen = {
        "the paper's hard instance": at(1, 0),
        "answer 3 just wrong": just_wrong(3, 2, 0.9),
        "answer 0 just wrong": just_wrong(0, 3, 1.0),
        "answer 2 just wrong": just_wrong(2, 3, 0.85),
        "clear winner": at(1.15, -0.2),
    }
    goal = jb.Best(epsilon, kind="multiplicative")
    return _Family(jb.LeBAI(), goal, spread, unseen, [0.8, -0.3], [1.2, 0.7])


def run(key: Array, runs: int) -> Report:
    families = {"Five Gaussian arms, top-two": _independent(), "Linear, LεBAI": _linear()}
    results = in_parallel(
        {name: functools.partial(_study, key, own, runs) for name, own in families.items()}
    )
    facts: dict[str, Any] = {"delta": DELTAS[-1], "audit runs on each instance": runs}
    tables = {"Where a threshold fitted on spread instances alone errs most": _dangers(results)}
    for name, result in results.items():
        audits = dict(zip(_THRESHOLDS, result.audits, strict=True))
        tables[f"{name}: all unseen instances"] = [_overall(own, audits) for own in audits]
        tables[f"{name}: each unseen instance"] = _by_instance(audits)
        facts[f"{name}: mean T ln(1/delta)"] = -result.times.mean() * np.log(DELTAS[-1])
        saved = 1 - result.history[-1] / result.history[0]
        facts[f"{name}: share of pulls saved by the gradient steps"] = round(saved, 3)
        row = _overall("learned", audits)
        facts[f"{name}: audit passed, with {LEAST_SAVING} times fewer pulls than Mixture"] = (
            row["passed"] and row["times_fewer_than_Mixture"] >= LEAST_SAVING
        )
    return Report("Threshold tuning", facts, tables, _NOTES, _draw(results))


def _study(key: Array, family: _Family, runs: int) -> _Result:
    rule, goal, start = family.rule, family.goal, jb.thresholds.LogLog()
    few = max(runs // 10, 200)
    sizes: Any = {"calibration_runs": max(runs // 2, 500), "margin": MARGIN}
    fit: Any = functools.partial(jb.tuning.fit_threshold, key, start, rule, runs=few, **sizes)
    naive = fit(family.spread, goal, delta=DELTAS[-1], steps=0).threshold
    box = {"lower": family.lower, "upper": family.upper, "rounds": 4, "population": 12, "runs": few}
    worst = jb.tuning.worst_instance(key, naive, rule, family.spread, goal, delta=DELTAS[-1], **box)
    harder = {"spread": family.spread, "worst": worst.bandit}
    fitted = fit(harder, goal, delta=DELTAS, steps=40)
    untuned, half = jb.thresholds.EValue(), max(runs // 2, 200)
    stack = jb.stack([*family.spread, worst.bandit])
    tuned = jb.tuning.fit_proven(key, untuned, rule, stack, goal, delta=DELTAS[-1], runs=few // 2)
    thresholds = fitted.threshold, start, jb.thresholds.Mixture(), untuned, tuned.threshold
    audits = [
        jb.tuning.audit(key, own, rule, family.unseen, goal, delta=DELTAS, runs=count)
        for own, count in zip(thresholds, (runs, runs, few, half, half), strict=True)
    ]
    times = jb.characteristic_time(jb.stack(family.unseen.values()), goal)
    return _Result(worst, fitted.history, audits, np.asarray(times))


def _dangers(results: dict[str, _Result]) -> list[dict[str, Any]]:
    return [
        {
            "family": name,
            "means_or_theta": np.round(getattr(bandit, "theta", bandit.means), 3),
            "error_rate": audit.error_rate,
        }
        for name, ((bandit, audit), *_) in results.items()
    ]


def _overall(name: str, audits: dict[str, Audit]) -> dict[str, Any]:
    audit = audits[name]
    pulls = audit.mean_stopping_time[:, -1].mean()
    error = np.linalg.norm(audit.stopping_time_error[:, -1]) / len(audit.names)
    return {
        "threshold": name,
        "mean_pulls": pulls,
        "standard_error": float(f"{error:.2g}"),
        "times_fewer_than_Mixture": audits["Mixture()"].mean_stopping_time[:, -1].mean() / pulls,
        "worst_error": audit.error_rate[:, -1].max(),
        "upper_bound": audit.error_upper_bound[:, -1].max(),
        "cut_off": audit.cut_off[:, -1].sum(),
        "passed": bool((audit.error_upper_bound[:, -1] <= DELTAS[-1]).all()),
    }


def _by_instance(audits: dict[str, Audit]) -> list[dict[str, Any]]:
    return [
        {"instance": instance}
        | {f"{name} pulls": own.mean_stopping_time[index, -1] for name, own in audits.items()}
        | {f"{name} error": audits[name].error_rate[index, -1] for name in _THRESHOLDS[:3]}
        for index, instance in enumerate(audits["learned"].names)
    ]


def _draw(results: dict[str, _Result]) -> Figure:
    figure = Figure(figsize=(11.5, 4.2), layout="constrained")
    for ax, (title, result) in zip(figure.subplots(1, 2), results.items(), strict=True):
        for name, audit in zip(_LABELS, result.audits, strict=True):
            bounds, pulls = audit.error_upper_bound.max(0), audit.mean_stopping_time.mean(0)
            (line,) = ax.plot(bounds, pulls, "o-", markerfacecolor="white", label=name)
            ax.plot(bounds[-1], pulls[-1], "o", color=line.get_color())
        errors = np.geomspace(1e-3, 0.3)
        least = -result.times.mean() * np.log(errors)
        ax.plot(errors, least, ":", color="gray", label="T ln(1/error)")
        ax.axvline(DELTAS[-1], label=f"error {DELTAS[-1]}", **REFERENCE)
        ax.set(xscale="log", title=title, ylabel="mean pulls on unseen instances")
        ax.set(xlabel="audited upper bound on the worst instance's error", ylim=(0, None))
    figure.legend(*ax.get_legend_handles_labels(), loc="outside right center", frameon=False)
    others = " and ".join(map(str, DELTAS[:-1]))
    figure.supxlabel(f"filled: δ = {DELTAS[-1]}; open: δ = {others}", fontsize="medium")
    return figure

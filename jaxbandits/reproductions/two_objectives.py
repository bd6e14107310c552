"""One made-up medical trial, run to cure its own patients and run to name the best treatment."""

import functools
import math
from typing import Any

import numpy as np
from jax import Array
from matplotlib.figure import Figure

import jaxbandits as jb
from jaxbandits.reproductions.report import Report, in_parallel

RUNS = 20_000
_CURE_RATES, _TREATMENTS = np.array([0.6, 0.5, 0.4, 0.3]), ["A", "B", "C", "D"]
_PATIENTS, _DELTA = 2000, 0.05


def run(key: Array, runs: int) -> Report:
    bandit, goal = jb.Bandit(jb.Bernoulli(), _CURE_RATES), jb.Best()

    def trial(rule: jb.SamplingRule) -> Any:
        # Every trial treats the same number of patients: a threshold of inf never stops the GLR
        # rule, and KL-LUCB's proven intervals do not part so soon.
        options: Any = {} if rule.uses_threshold else {"threshold": _never, "recommend": "greedy"}
        return jb.identify(
            key, rule, bandit, goal, delta=_DELTA, runs=runs, max_pulls=_PATIENTS, **options
        )

    rules = {"KL-UCB": jb.KLUCB(), "KL-LUCB": jb.KLLUCB(), "Even split": jb.Uniform()}
    results = in_parallel(
        {name: functools.partial(trial, rule) for name, rule in rules.items()}
        | {"trace": lambda: jb.replay(key, jb.KLLUCB(), bandit, goal, delta=_DELTA)}
    )
    trace = results.pop("trace")

    rows = []
    for name, result in results.items():
        cured, named = result.pulls @ _CURE_RATES, (result.answer == 0).mean()
        rows.append(
            {"rule": name}
            | dict(zip(_TREATMENTS, result.pulls.mean(0).round(), strict=True))
            | {
                "cured": cured.mean(),
                "standard_error": round(cured.std() / math.sqrt(runs), 2),
                "names_A": named,
                "wrong_trials": int((result.answer != 0).sum()),
            }
        )

    figure = Figure(figsize=(11, 4.5), layout="constrained")
    left, right = figure.subplots(1, 2)
    names = [f"{name} ({rate:.0%})" for name, rate in zip(_TREATMENTS, _CURE_RATES, strict=True)]
    jb.plots.pulls(results, arms=names, ax=left)
    left.set(title=f"Who gets what, of {_PATIENTS:,} patients", xlabel="treatment (cure rate)")
    jb.plots.confidence_intervals(trace, means=_CURE_RATES, arms=_TREATMENTS, ax=right)
    right.set(title="One KL-LUCB trial, until it is 95% sure", xlabel="patients")
    return Report(
        title=f"A made-up trial of four treatments on {_PATIENTS:,} patients, {runs:,} times over",
        facts={"cure rates": _CURE_RATES},
        tables={"Patients on each treatment, patients cured, and the chance of naming A": rows},
        notes=[
            "KL-UCB minimises regret, so it cures more of the trial's own patients. KL-LUCB spends "
            "its patients on telling A from B, so its chance of naming the wrong one falls "
            "exponentially as the trial grows, where KL-UCB's falls only as a power. "
            "Cures are expected values given the treatments. There are no published values."
        ],
        figure=figure,
    )


def _never(pulls: Array, log_inverse_delta: Array, problem: Any, goal: jb.Goal) -> float:
    return math.inf

"""Picks the best of 30 models on a benchmark, paying only for the scores that it needs.

Replace `score` with your harness. Two batches are under way at a time, as they would be on a
cluster. The stand-in looks the scores up in a made-up table, in which some questions are hard for
every model.
"""

import numpy as np
import pandas as pd
from scipy.stats import norm

import jaxbandits as jb

MODELS = [f"model-{index:02}" for index in range(30)]
QUESTIONS = [f"q{index}" for index in range(2000)]

rng = np.random.default_rng(0)
hardness = 0.7**0.5 * rng.normal(size=2000) + 0.3**0.5 * rng.normal(size=(30, 2000))
skills = norm.ppf(np.linspace(0.85, 0.55, 30))
HIDDEN = pd.DataFrame(hardness < skills[:, None], MODELS, QUESTIONS)


def score(model: str, question: str) -> float:
    return float(HIDDEN.at[model, question])


scores = pd.DataFrame(np.nan, MODELS, QUESTIONS)
running: list[tuple[str, str]] = []
while True:
    advice = jb.advise_items(
        scores, jb.Best(0.01), delta=0.05, items=QUESTIONS, order="seeded", pending=running
    )
    if advice.stop:
        break
    print(f"{advice.answered.sum():5} scores, {advice.racing.sum():2} models in the race")
    for model, question in running:
        scores.at[model, question] = score(model, question)
    running = advice.next_cells

print(f"{advice.answer} wins after {advice.answered.sum() + len(running)} of {scores.size} scores.")
print(f"On the whole table, the best is {HIDDEN.mean(axis=1).idxmax()}.")

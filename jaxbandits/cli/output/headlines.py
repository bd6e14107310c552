"""What several commands report in the same way."""

from typing import Any

import numpy as np

from jaxbandits.cli.text import cell, printable

UNPROVEN = "The threshold is a heuristic: the chance of a wrong answer may be above delta."


def answer_fields(answer: Any, names: list[str]) -> dict[str, Any]:
    """From an index, several, or a mask."""
    places = np.flatnonzero(answer) if np.asarray(answer).dtype == bool else answer
    chosen = [names[place] for place in np.ravel(places)]
    return {"answer": chosen if np.ndim(places) else chosen[0], "answer_index": places}


def answer_in_words(result: dict[str, Any]) -> str:
    return ", ".join(map(printable, np.ravel(result["answer"]))) or "none"


def model_facts(result: dict[str, Any]) -> dict[str, str]:
    """The first lines of a result. They list the features, so that a column left out shows."""
    features = result.get("features")
    listed = {"features": ", ".join(map(printable, features))} if features else {}
    assumed = {"assumes": result["assumption"]} if "assumption" in result else {}
    return {"model": result["model"], **listed, **assumed}


def question_facts(result: dict[str, Any], goal: Any, names: list[str]) -> dict[str, str]:
    tolerance = getattr(goal, goal.tolerance_name)
    within = f", to within {goal.amount_in_words(tolerance)}" if tolerance else ""
    wanted = goal.wanted_in_words(lambda index: printable(names[index]))
    asked = f"{wanted}{within}, with delta = {result['delta']:g}"
    test = {"test": result["test"]} if "test" in result else {}
    return {**model_facts(result), "goal": asked, **test}


def decision_facts(result: dict[str, Any]) -> dict[str, str]:
    stop, evidence, threshold = result["stop"], result["evidence"], result["threshold"]
    return {
        "decision": "stop" if stop else "keep going",
        "answer" if stop else "leading": answer_in_words(result),
        "evidence": f"{cell(evidence)}, against a threshold of {cell(threshold)}",
    }

"""Saved thresholds. Never edit the files in `reference`: format 1 must always open."""

import dataclasses
import json
from pathlib import Path

import numpy as np
import pytest
from random_walks import Network, as_function, network

import jaxbandits as jb
from jaxbandits.tuning import load_threshold, save_threshold
from jaxbandits.tuning.json_values import from_data, to_data

REFERENCE = Path(__file__).parents[1] / "reference"
LOGLOG, NETWORK = (REFERENCE / f"threshold-format-1-{name}.json" for name in ("loglog", "network"))


def test_format_1_opens_with_its_formula_and_label(precision):
    threshold, saved = load_threshold(LOGLOG), json.loads(LOGLOG.read_text())
    base = saved["base"]
    for delta, shift in zip((0.2, 0.05), saved["shifts"], strict=True):
        level = base["scale"] * np.log((base["offset"] + np.log(300 / base["time_scale"])) / delta)
        assert as_function(threshold, delta)(300) == pytest.approx(level + shift, rel=1e-5)
    assert threshold.label == "calibrated" and threshold.goal.epsilon == np.float32(0.3)
    np.testing.assert_array_equal(threshold.instances[""].means, np.float32([[0.31, 0], [0.6, 0]]))


def test_format_1_opens_with_a_formula_of_ones_own(precision):
    threshold, saved = load_threshold(NETWORK, like=network()), json.loads(NETWORK.read_text())
    leaves = {name: np.array(values) for name, values in saved["base"]["leaves"].items()}
    hidden = np.tanh(leaves["layers/in"] * np.log(301) + leaves["layers/bias"])
    level = np.log(10) + hidden @ leaves["layers/out"] + saved["shifts"][0]
    assert as_function(threshold, 0.1)(300) == pytest.approx(level, rel=1e-5)


@jb.pytree
class Doubled(Network):
    def __call__(self, *arguments):
        return 2 * super().__call__(*arguments)


@pytest.mark.parametrize(
    ("like", "message"),
    [
        (None, "numbers of a Network but no code"),
        (network((1.0, 2.0, 3.0)), r"'layers/out' has shape \(2,\), but in like= \(3,\)"),
        (Network({"in": np.ones(2)}), "it has the leaves"),
        (Doubled(network().layers), "like= has another formula"),
    ],
)
def test_the_wrong_formula_is_refused(like, message):
    with pytest.raises(ValueError, match=message):
        load_threshold(NETWORK, like=like)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"format": "other"}, '"format" is not'),
        ({"version": 3}, "version 3 of the format"),
        ({"label": "proven"}, '"label" must be "calibrated"'),
        ({"shifts": [0.0]}, 'one of "shifts" for each'),
        ({"shifts": [9.0, 9.0]}, "the file was changed"),
        ({"base": {"type": "print"}}, "'print' is not a threshold"),
        ({"base": {"type": "LogLog", "scale": -1}}, "scale must be finite and positive"),
        ({"base": {"type": "LogLog", "scale": {"type": "print"}}}, "type 'print' is not one of"),
        ({"calibration": {}}, "'deltas' is missing"),
    ],
)
def test_a_damaged_file_is_refused(changes, message, tmp_path):
    path = tmp_path / "damaged.json"
    path.write_text(json.dumps(json.loads(LOGLOG.read_text()) | changes))
    with pytest.raises(ValueError, match=f"cannot load a threshold from .*damaged.*{message}"):
        load_threshold(path)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_that_an_editor_saved_again_opens(encoding, tmp_path):
    (path := tmp_path / "saved.json").write_text(LOGLOG.read_text(), encoding=encoding)
    assert load_threshold(path).calibration == load_threshold(LOGLOG).calibration


def test_a_failed_save_leaves_the_old_file(tmp_path):
    path, threshold = tmp_path / "kept.json", load_threshold(LOGLOG)
    save_threshold(threshold, path)
    for broken in (
        jb.thresholds.LogLog,
        dataclasses.replace(threshold, shifts=np.full(2, np.nan)),
    ):
        with pytest.raises((TypeError, ValueError), match=r"fit_threshold|shifts must be finite"):
            save_threshold(broken, path)
    assert load_threshold(path).calibration == threshold.calibration


@pytest.mark.parametrize(
    "value",
    [
        jb.LinearBandit(np.eye(2), [1, 0], parameter_set=jb.Box([0, -np.inf], np.inf)),
        jb.LinearBandit(np.eye(2), [1, 0], parameter_set=jb.Polytope([[1, 1]], [2])),
        jb.LinearBandit(np.eye(2), [1, 0], noise_std=0.5, parameter_set=jb.Ball(2.0)),
        jb.Bandit(jb.Poisson(), [1.0, 2.0]),
        jb.VectorBandit(np.eye(2), np.eye(2)),
        jb.ParetoSet(0.1, max_pieces=64),
        jb.BestFeasible(0.5),
        jb.TopM(2, epsilon=0.1),
        jb.Best(0.1, kind="multiplicative"),
        jb.thresholds.UnionBound(1.5, simple=True),
        jb.thresholds.SelfNormalized(2.0),
    ],
)
def test_values_pass_through_strict_json(value):
    data = json.loads(json.dumps(to_data(value), allow_nan=False))
    assert type(from_data(data)) is type(value) and to_data(from_data(data)) == data

"""Plots tell many series apart, and show an audit as it is."""

from types import SimpleNamespace

import numpy as np
import pytest
import small_sweeps as small
from matplotlib.colors import to_hex
from matplotlib.figure import Figure

import jaxbandits as jb
from jaxbandits.tuning.auditing import Audit


def test_twelve_curves_differ_in_colour_and_also_without_it():
    curves = {
        x: SimpleNamespace(times=np.arange(1, 50), regret=np.full((3, 49), x)) for x in range(12)
    }
    lines = jb.plots.regret(curves, ax=Figure().subplots()).get_lines()
    assert len({to_hex(x.get_color()) for x in lines}) == 12
    assert len({(x.get_marker(), x.get_linestyle()) for x in lines}) == 12


def test_an_audit_is_drawn_at_its_worst_instance_with_its_bounds():
    rates, bounds = np.array([[0.02, 0], [0.05, 0]]), np.array([[0.03, 0.002], [0.06, 0.002]])
    found = Audit(rates, bounds, *[None] * 7, np.array([0.1, 0.01]))
    ax = jb.plots.audits({"$mine": found}, ax=Figure().subplots())
    (bars,) = ax.containers[0][2]
    np.testing.assert_allclose(bars.get_segments()[1], [[0.1, 0.05], [0.1, 0.06]])
    assert [[0.01, 0.002]] in [x.get_xydata().tolist() for x in ax.get_lines()]
    assert small.legend(ax) == [r"\$mine", "bound, with no error", "error = δ"]
    with pytest.raises(ValueError, match="must map names to audits"):
        jb.plots.audits(found)

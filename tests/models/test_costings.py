"""Each sparse form of pieces, and each closed form for it, against the Jacobian of the margins."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from tiers import long

import jaxbandits as jb
from jaxbandits.goals.pieces import Rows
from jaxbandits.models.checks import checked_with_goal
from jaxbandits.models.costing import Costing

VALUES = np.array([0.55, 0.8, 0.3, 0.72, 0.64])
GOALS = {
    "best": jb.Best(0.2),
    "lowest": jb.Best(0.3, lowest=True),
    "relative": jb.Best(0.3, kind="multiplicative"),
    "relative lowest": jb.Best(1.5, kind="multiplicative", lowest=True),
    "top 2": jb.TopM(2, 0.1, pairwise=True),
    "bottom 2": jb.TopM(2, 0.1, lowest=True),
    "below": jb.AboveLevel(0.6, 0.1, lowest=True),
    "control": jb.BeatsControl(4, 0.05, 0.1),
    "relative control": jb.BeatsControl(3, -0.2, 0.1, lowest=True, kind="multiplicative"),
    "control that drops out": jb.BeatsControl(2, -0.5, 0.5, kind="multiplicative"),
}
FEATURES = np.c_[VALUES, np.random.default_rng(0).normal(size=(5, 2))]
MODELS = {
    "Gaussian": jb.Bandit(jb.Gaussian([1, 3, 0.5, 0.2, 1]), VALUES),
    "Bernoulli": jb.Bandit(jb.Bernoulli(), VALUES),
    "unknown variance": jb.Bandit(jb.Gaussian([1, 3, 0.5, 0.2, 1], known=False), VALUES),
    "ratings": jb.RatingsBandit([0, 0.5, 1], np.c_[0.9 - VALUES, [0.2] * 5, VALUES - 0.1]),
    "linear": jb.LinearBandit(FEATURES, [1, 0, 0]),
}


@jb.pytree
class Written(jb.Goal):
    """The same goal as a user would give it."""

    goal: jb.Goal

    def answer(self, values):
        return self.goal.answer(values)

    def margins(self, values, answer):
        return self.goal.margins(values, answer)

    def candidates(self, values):
        return self.goal.candidates(values)


def test_each_form_has_the_jacobian_of_its_margins():
    @jax.jit
    def both(goal, values, directions):
        sparse = goal.pieces(values, goal.answer(values))
        dense = Rows(sparse.name, sparse.table_at, values)
        read = [(x.jacobian(), x.along(directions).T, x.variances(values)) for x in (sparse, dense)]
        return read, sparse.margins

    directions = np.random.default_rng(0).normal(size=(2, 5))
    for goal in GOALS.values():
        read, margins = jax.device_get(both(goal, VALUES, directions))
        for sparse, dense in zip(*read, strict=True):
            np.testing.assert_allclose(sparse[margins < np.inf], dense[margins < np.inf])
        closest, _ = goal.closest_margins(np.stack([VALUES, VALUES]))
        np.testing.assert_allclose(closest.min(1), margins.min())


@jax.jit
def compared(bandit, goal, all_weights):
    own = bandit.costing(goal)

    def read(costing, weights):
        answer, evidence = costing.furthest_under(weights)
        same, costs, slopes = costing.furthest_slopes(weights)
        parts = slopes.dense(), slopes.times(weights), slopes.of_piece(costs.argmin())
        return jnp.stack([answer, same]), evidence, costs, costing.costs(answer, weights), *parts

    plain = Costing(own.point, Written(goal))
    return jax.lax.map(lambda weights: (read(own, weights), read(plain, weights)), all_weights)


IN_CI = [
    ("Gaussian", "control that drops out"),
    ("Bernoulli", "top 2"),
    ("Bernoulli", "relative lowest"),
    ("linear", "relative lowest"),
]
OTHERS = [("Gaussian", x) for x in ("best", "lowest", "below", "relative control")]
OTHERS += [("Bernoulli", "bottom 2"), ("unknown variance", "relative"), ("ratings", "best")]
OTHERS += [("linear", x) for x in ("lowest", "top 2", "control")]


@pytest.mark.slow
@pytest.mark.parametrize(("model", "goal"), [*IN_CI, *(long(*pair) for pair in OTHERS)])
def test_each_closed_form_gives_what_dense_rows_do(model, goal):
    bandit, goal, _ = checked_with_goal(MODELS[model], GOALS[goal])
    weights = np.exp(np.random.default_rng(1).normal(0, 2, (12, 5)))
    own, plain = compared(*jax.tree.map(jnp.asarray, (bandit, goal)), weights)
    np.testing.assert_array_equal(own[0], plain[0])
    for found, expected in zip(own[1:], plain[1:], strict=True):
        np.testing.assert_allclose(found, expected, 1e-6, 1e-12)


@pytest.mark.slow
@pytest.mark.parametrize("model", ["Bernoulli", long("linear"), long("logistic")])
def test_the_librarys_problems_are_models(model):
    bandit = jb.LogisticBandit(FEATURES, [1, 0.5, 0]) if model == "logistic" else MODELS[model]
    theta, problem = getattr(bandit, "theta", VALUES), bandit.problem
    jb.check_model(problem, theta)
    np.testing.assert_allclose(problem.means(theta), bandit.means)
    best, direct = (
        jb.optimal_allocation(x, jb.Best())
        for x in (jb.ModelBandit(problem, [theta, theta]), jb.stack([bandit, bandit]))
    )
    assert best.certified.all() and (best.time == direct.time).all()

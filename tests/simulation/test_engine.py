"""What the engine promises about batching, whatever the rule."""

import dataclasses

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from compilation import counted
from jax.extend.core import subjaxprs
from scipy import stats

import jaxbandits as jb
from jaxbandits.simulation.batch import RunRange, room_for
from jaxbandits.simulation.engine import tile_width_for
from jaxbandits.simulation.task import Task

KEY, HARD, GOAL = jax.random.key(0), jb.instances.hard(), jb.Best(0.05)
OPTIONS = {"delta": 0.1, "runs": 100, "threshold": jb.thresholds.LogLog(), "tile_width": 16}


def identify(key=KEY, rule=None, bandit=HARD, goal=GOAL, **changes):
    return jb.identify(key, rule or jb.LeBAI(), bandit, goal, **OPTIONS | changes)


def part(runs, index=...):
    return {
        name: field[index] for name, field in vars(runs).items() if name not in ("proven", "test")
    }


def test_a_run_does_not_depend_on_the_others():
    runs = identify()
    assert len(np.unique(runs.stopping_time)) > 50
    np.testing.assert_array_equal(runs.pulls.sum(1), runs.stopping_time)
    for first in (0, 37):
        chex.assert_trees_all_equal(
            part(identify(runs=3, first_run=first)), part(runs, slice(first, first + 3))
        )


def test_replay_gives_the_same_run():
    runs = identify()
    slowest = int(runs.stopping_time.argmax())
    options = {name: OPTIONS[name] for name in ("delta", "threshold", "tile_width")}
    trace = jb.replay(KEY, jb.LeBAI(), HARD, GOAL, run=slowest, **options)
    np.testing.assert_array_equal(np.bincount(trace.arms, minlength=4), runs.pulls[slowest])
    assert (trace.answers[-1], trace.correct) == (runs.answer[slowest], runs.correct[slowest])
    assert np.flatnonzero(trace.evidence > trace.threshold).tolist() == [trace.stopping_time]


def test_several_deltas_come_from_one_trajectory():
    together = identify(delta=[0.3, 0.1, 1e-4])
    chex.assert_shape(together.pulls, (100, 3, 4))
    for column, delta in enumerate([0.3, 0.1, 1e-4]):
        chex.assert_trees_all_equal(part(together, np.s_[:, column]), part(identify(delta=delta)))


def test_new_numbers_do_not_recompile(caplog):
    identify()
    other = jb.LinearBandit(HARD.arms.tolist(), [2, 1], noise_std=2)
    threshold = jb.thresholds.LogLog(scale=2)
    with jax.log_compiles():
        rule = jb.LeBAI(bonus_scale=2)
        identify(jax.random.PRNGKey(1), rule, other, jb.Best(1), threshold=threshold)
        identify(delta=1e-3, max_pulls=1e3, first_run=np.int64(5))
    assert "identification_runs" not in caplog.text


def coins_regret(**changes):
    coins = jb.Bandit(jb.Bernoulli(), [[0.5, 0.4, 0.6], [0.2, 0.3, 0.1], [0.9, 0.5, 0.8]])
    return jb.minimize_regret(KEY, jb.UCB1(), coins, horizon=40, **{"tile_width": 8} | changes)


@pytest.mark.parametrize(
    ("simulate", "most"),
    [
        pytest.param(identify, 5000, marks=[pytest.mark.slow, pytest.mark.as_users]),
        (coins_regret, 150),
    ],
)
def test_runs_and_cores_change_no_run_and_compile_nothing(simulate, most, monkeypatch):
    # A traced call is made whole, by a program of its own. The most runs take several pieces.
    whole = np.asarray(jax.jit(lambda: simulate(runs=most))().pulls)
    simulate(runs=2)
    with counted() as compilations:
        for cores, runs in [(1, 1), (1, most), (2, most), (3, 37), (7, most - 1)]:
            monkeypatch.setattr("jaxbandits.numerics.cores.usable_cores", lambda x=cores: x)
            pulls = simulate(runs=runs).pulls
            assert isinstance(pulls, jax.Array)
            np.testing.assert_array_equal(np.asarray(pulls), whole[..., :runs, :], strict=True)
    assert not compilations


def test_only_an_accelerators_tiles_follow_the_work():
    for platform, widths in ("cpu", [576] * 5), ("gpu", [256, 256, 4096, 32_768, 32_768]):
        work = 8, 256, 257, 4097, 10**9
        assert [tile_width_for(HARD.problem, None, platform, jobs) for jobs in work] == widths


def test_runs_that_are_cut_off_say_so():
    whole, cut = identify(), identify(max_pulls=70)
    longer = whole.stopping_time > 70
    assert 10 < longer.sum() < 90
    np.testing.assert_array_equal(cut.stopped, ~longer)
    np.testing.assert_array_equal(cut.stopping_time, np.minimum(whole.stopping_time, 70))
    assert not cut.correct[longer].any()


@pytest.mark.slow
def test_under_jit_and_vmap_with_invalid_members():
    @jax.jit
    @jax.vmap
    def simulate(epsilon, delta):
        return identify(goal=jb.Best(epsilon), delta=delta)

    runs = simulate(jnp.array([0.05, 0.2, -1, 0.05]), jnp.array([0.1, 0.1, 0.1, 2]))
    chex.assert_trees_all_equal(part(runs, 0), part(identify()))
    chex.assert_trees_all_equal(part(runs, 1), part(identify(goal=jb.Best(0.2))))
    assert (runs.stopping_time[2:] == -1).all() and not runs.stopped[2:].any()


def test_a_stack_plays_each_instance_on_its_own_random_numbers():
    easier = dataclasses.replace(HARD, theta=np.array([0.0, 1.5]))
    weights = np.array([[1, 3, 0, 0], [1, 3, 0, 0], [0, 1, 1, 0]])
    runs = identify(
        rule=jb.FixedAllocation(weights), bandit=jb.stack([HARD, HARD, easier]), runs=1000
    )
    first, copy, _ = np.asarray(runs.stopping_time)
    assert abs(np.corrcoef(first, copy)[0, 1]) < 4 / 1000**0.5
    assert stats.ks_2samp(first, copy).pvalue > 1e-4
    assert runs.pulls[2, :, 0].max() <= 1
    assert (runs.answer[2] == 1).mean() > 0.9 and runs.correct[2].mean() > 0.9


@pytest.mark.slow
def test_random_numbers_do_not_depend_on_the_tile_width_or_the_recorder():
    bandit = jb.Bandit(jb.Bernoulli(), [0.5, 0.4, 0.6])
    narrow, wide = (
        jb.minimize_regret(KEY, jb.Thompson(), bandit, horizon=75, runs=40, tile_width=width)
        for width in (8, 64)
    )
    np.testing.assert_array_equal(narrow.pulls, wide.pulls)
    never = {"threshold": lambda *_: jnp.inf, "recommend": "greedy", "max_pulls": 75, "runs": 40}
    np.testing.assert_array_equal(
        identify(rule=jb.Thompson(), bandit=bandit, **never).pulls, wide.pulls
    )


def test_memory_does_not_grow_with_the_pulls():
    def scratch(horizon):
        bandit = jb.instances.ten_bernoulli()
        program = jax.make_jaxpr(
            lambda: jb.minimize_regret(KEY, jb.UCB1(), bandit, horizon=horizon)
        )()
        return sorted(
            var.aval.size for equation in equations(program.jaxpr) for var in equation.outvars
        )

    # Past 2²⁴ pulls, sums of 0 and 1 need a carry.
    assert scratch(10**3) == scratch(10**7) and scratch(10**8) == scratch(10**9)


def equations(jaxpr):
    yield from jaxpr.eqns
    for inner in subjaxprs(jaxpr):
        yield from equations(inner)


def test_matrix_products_ask_for_full_precision():
    """A GPU would otherwise round their factors to ten bits."""
    bandit = jb.instances.random_linear(KEY, instances=1, num_arms=20, dimension=6)
    bandit = jax.tree.map(lambda leaf: leaf[0] if np.ndim(leaf) else leaf, bandit)
    program = jax.make_jaxpr(lambda: identify(bandit=bandit))()
    products = [e for e in equations(program.jaxpr) if e.primitive.name == "dot_general"]
    assert products
    assert all(set(e.params["precision"]) == {jax.lax.Precision.HIGHEST} for e in products)


def own_rule(arm):
    """A rule that owes nothing to the library. All such classes look alike to JAX."""

    @jax.tree_util.register_dataclass
    @dataclasses.dataclass(frozen=True)
    class Alternate:
        def init(self, problem, goal):
            return jnp.int32(0)

        def select(self, state, key):
            return state % 2 * arm, state

        def update(self, state, arm, reward):
            return state + 1

    return Alternate()


@pytest.mark.slow
def test_a_rule_needs_only_the_three_methods():
    for arm, expected in ((1, [5, 4, 0, 0]), (3, [5, 0, 0, 4])):
        curve = jb.minimize_regret(KEY, own_rule(arm), HARD, horizon=9, tile_width=8)
        assert curve.pulls[0].tolist() == expected


def test_unlike_classes_never_share_a_compilation():
    assert jax.tree.structure(jb.Uniform()) != jax.tree.structure(jb.Thompson())


@pytest.mark.slow
def test_replay_of_a_stack_and_deltas_for_a_rule_that_samples_by_them():
    bandits = jb.instances.random_bernoulli(KEY, instances=3, num_arms=4)
    arguments = KEY, jb.KLLUCB(), bandits, jb.TopM(2, 0.2)
    runs = jb.identify(*arguments, delta=[0.1, 0.001], runs=5, tile_width=8)
    chex.assert_shape(runs.answer, (3, 5, 2, 2))
    trace = jb.replay(*arguments, delta=0.001, run=4, instance=2, tile_width=8)
    np.testing.assert_array_equal(np.bincount(trace.arms), runs.pulls[2, 4, 1])
    lower, upper = trace.intervals[-1].T
    assert np.delete(upper, trace.answers[-1]).max() - lower[trace.answers[-1]].min() <= 0.2


@pytest.mark.slow
@pytest.mark.as_users
def test_optimised_programs_round_alike():
    """XLA fuses each program in its own way, and one other last bit could change a run."""
    test_a_run_does_not_depend_on_the_others()
    test_replay_gives_the_same_run()
    test_several_deltas_come_from_one_trajectory()
    test_under_jit_and_vmap_with_invalid_members()


def test_few_runs_get_a_narrow_tile_unless_a_width_is_named():
    task = Task.checked(jb.Uniform(), HARD, jb.Best(0.1), 0.05, 100)
    given = (16, None), (288, None), (289, None), (16, 64)
    chosen = [RunRange.checked(KEY, task, runs, 0, width)[0] for runs, width in given]
    assert [(x.widths[0], x.rounds_as) for x in chosen] == [(32, 576), (32, 576), (576, 0), (64, 0)]


@pytest.mark.slow
@pytest.mark.as_users
def test_a_narrow_tile_rounds_as_a_full_one(float32):
    """At this size the products go to matrix routines, whose order of summing follows the width."""
    bandit = jb.instances.random_linear(KEY, instances=1, num_arms=30, dimension=6)[0]
    given = KEY, jb.Strategy(jb.Uniform(), threshold=jb.thresholds.LogLog()), bandit, jb.Best(0.1)
    narrow, full = (
        jb.replay(*given, delta=1e-30, max_pulls=200, tile_width=width)
        for width in (None, tile_width_for(bandit.problem, None, "cpu"))
    )
    assert full.evidence[-1] > 0
    np.testing.assert_array_equal(narrow.evidence, full.evidence)


def test_a_users_products_ask_for_full_precision():
    @jb.pytree
    class Contrasts(jb.Goal):
        def answer(self, values):
            return (np.ones((2, 3)) @ values).argmax()

        def margins(self, values, answer):
            return np.eye(3)[:2] @ values

    bandit = jb.Bandit(jb.Gaussian(), [1.0, 2.0, 3.0])
    program = jax.make_jaxpr(lambda w: jb.allocation_time(bandit, Contrasts(), w))(np.ones(3))
    products = [x for x in equations(program.jaxpr) if x.primitive.name == "dot_general"]
    assert products and all(x.params["precision"] for x in products)


def test_a_gpu_has_room_for_larger_pieces():
    task = Task.checked(jb.Uniform(), jb.instances.ten_bernoulli(), jb.Best(), 0.05, 100)
    assert [room_for(task, 2**15, platform) // 2**15 for platform in ("cpu", "gpu")] == [20, 128]

"""Simulations to time, in float32. A case makes its jobs, of which the first is ours."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jaxbandits as jb
from jaxbandits.stopping.defaults import glr_threshold

# A job returns the pulls that it made, and its mean stopping time or regret.
Job = Callable[[], tuple[int, float]]
Case = Callable[[], dict[str, Job]]

HARD, TEN = jb.instances.hard(), jb.instances.ten_bernoulli()
FOUR = jb.Bandit(jb.Bernoulli(), [0.5, 0.45, 0.43, 0.4])
GOAL, THRESHOLD = jb.Best(0.05, kind="multiplicative"), jb.thresholds.LogLog(2, 4, 2)
SPREAD = jb.Bandit(jb.Bernoulli(), np.linspace(0.275, 0.725, 10))
HORIZON, BUDGET = 5000, 2000
_STARS = [[1, 1, 4, 6, 8], [4, 1, 1, 4, 10], [2, 2, 4, 6, 6], [2, 4, 8, 4, 2]]
_MODELS = {
    "unknown variance": jb.Bandit(jb.Gaussian(known=False), FOUR.means),
    "ratings": jb.RatingsBandit([1, 2, 3, 4, 5], np.array(_STARS) / 20),
    "logistic": jb.LogisticBandit(HARD.arms, HARD.theta),
    "uneven noise": jb.LinearBandit(HARD.arms, HARD.theta, noise_std=[1, 2, 0.5, 1]),
    "costs": jb.Bandit(jb.Bernoulli(), FOUR.means, costs=[1, 2, 3, 4]),
}


def on_the_sphere(num_arms: int, dimension: int) -> jb.LinearBandit:
    arms = np.random.default_rng(0).normal(size=(num_arms, dimension))
    arms /= np.linalg.norm(arms, axis=1, keepdims=True)
    return jb.LinearBandit(arms, arms[0])


def summary(times: Any) -> tuple[int, float]:
    return int(np.sum(np.asarray(times), dtype=np.int64)), float(np.mean(np.asarray(times)))


def identify(rule: Any, bandit: Any, goal: Any, runs: int, **options: Any) -> Job:
    key = jax.random.key(0)
    return lambda: summary(jb.identify(key, rule, bandit, goal, runs=runs, **options).stopping_time)


def regret(rule: Any, bandit: Any, horizon: int, runs: int) -> Job:
    key = jax.random.key(0)

    def job() -> tuple[int, float]:
        curve = jb.minimize_regret(key, rule, bandit, horizon=horizon, runs=runs)
        return runs * horizon, float(np.asarray(curve.regret)[:, -1].mean())

    return job


def lebai_beside(label: str, loop: str, bandit: Any, runs: int, their_runs: int) -> dict[str, Job]:
    def theirs() -> tuple[int, float]:
        import lebai_loops  # only now, so that Numba is not in our peak memory

        arguments = bandit.arms, bandit.theta, 0.05, 0.01, their_runs, np.random.default_rng(0)
        return summary(getattr(lebai_loops, loop)(*arguments))

    ours = identify(jb.LeBAI(), bandit, GOAL, runs, delta=0.01, threshold=THRESHOLD)
    return {"ours": ours, label: theirs}


def policy_beside(rule: Any, loops: dict[str, tuple[str, int]]) -> dict[str, Job]:
    def theirs(loop: str, runs: int) -> tuple[int, float]:
        import arm_loops

        rng = np.random.default_rng(0)
        return runs * HORIZON, getattr(arm_loops, loop)(TEN.means, HORIZON, runs, rng)

    baselines = {label: functools.partial(theirs, *loop) for label, loop in loops.items()}
    return {"ours": regret(rule, TEN, HORIZON, 2000 if rule.name != "UCB1" else 5000)} | baselines


def kl_lucb_beside() -> dict[str, Job]:
    def theirs() -> tuple[int, float]:
        import arm_loops

        return summary(arm_loops.kl_lucb_loop(TEN.means, 0.05, 0.1, 64, np.random.default_rng(0)))

    return {"ours": identify(jb.KLLUCB(), TEN, jb.Best(0.05), 1000, delta=0.1), "bisection": theirs}


def goal_beside(strategy: Any, bandit: Any, goal: Any, loop: str, *given: Any) -> dict[str, Job]:
    def theirs() -> tuple[int, float]:
        import goal_loops

        return summary(getattr(goal_loops, loop)(*given, 0.01, 5000, np.random.default_rng(0)))

    ours = identify(strategy, bandit, goal, 10_000, delta=0.01, threshold=jb.thresholds.LogLog())
    return {"ours": ours, "cached terms": theirs}


def thresholding_beside() -> dict[str, Job]:
    means = np.linspace(-0.9, 0.9, 10)
    given = jb.TopTwo(), jb.Bandit(jb.Gaussian(), means), jb.AboveLevel(0.0)
    return goal_beside(*given, "thresholding_loop", means, 0.0)


def linear_top_m_beside() -> dict[str, Job]:
    """On the instance of Réda, Kaufmann and Delahaye-Duriez, with unit noise."""
    arms = np.array([[0, 0, 1], [0.75**0.5, 0, 0.5], [1, 0, 0], [1, 1, 0]])
    bandit = jb.LinearBandit(arms, [2.0, 0, 0])
    given = jb.Strategy(jb.LinGapE(), stopping="gap"), bandit, jb.TopM(2)
    return goal_beside(*given, "m_lingape_loop", arms, bandit.theta, 2)


def budget_beside(rule: Any, bandit: Any, goal: Any, loop: str, *given: Any) -> dict[str, Job]:
    key, runs = jax.random.key(0), 20_000

    def ours() -> tuple[int, float]:
        found = jb.explore(key, rule, bandit, goal, budget=BUDGET, times=[BUDGET], runs=runs)
        return runs * BUDGET, 100 * (1 - np.asarray(found.correct).mean())

    def theirs() -> tuple[int, float]:
        import budget_loops

        rng = np.random.default_rng(0)
        return runs * BUDGET, getattr(budget_loops, loop)(*given, BUDGET, runs, rng)

    return {"ours": ours, "draws every pull": theirs}


def od_linbai_beside() -> dict[str, Job]:
    bandit = on_the_sphere(20, 4)
    # The first round has ⌊M⌋ + 10 pulls, with 2M = BUDGET − 10 − 2.
    weights = jb.designs.g_optimal(bandit.arms).weights
    first = np.asarray(jb.designs.round_to_pulls(weights, BUDGET // 2 + 4), np.int64)
    given = "od_linbai_loop", bandit.arms, bandit.theta, first
    return budget_beside(jb.ODLinBAI(), bandit, jb.Best(), *given)


# A scalar loop's cost is proportional to its runs, so the slow ones make fewer.
LOOPS: dict[str, Case] = {
    "LεBAI, hard instance": lambda: lebai_beside("for d = 2", "plane_loop", HARD, 20_000, 10_000),
    "The same, 100 runs": lambda: lebai_beside("for d = 2", "plane_loop", HARD, 100, 10_000),
    "The same, 16 runs": lambda: lebai_beside("for d = 2", "plane_loop", HARD, 16, 10_000),
    "LεBAI, d = 10, K = 50": lambda: lebai_beside(
        "rank-one updates", "general_loop", on_the_sphere(50, 10), 1000, 300
    ),
    "LεBAI, d = 20, K = 200": lambda: lebai_beside(
        "rank-one updates", "general_loop", on_the_sphere(200, 20), 1000, 150
    ),
    "UCB1": lambda: policy_beside(
        jb.UCB1(), {"plain": ("ucb", 2000), "cached terms": ("cached_ucb", 2000)}
    ),
    "KL-UCB": lambda: policy_beside(
        jb.KLUCB(), {"bisection": ("kl_ucb", 50), "screened Newton": ("screened_kl_ucb", 1000)}
    ),
    "Thompson": lambda: policy_beside(
        jb.Thompson(), {"plain": ("thompson", 300), "cached terms": ("cached_thompson", 500)}
    ),
    "KL-LUCB": kl_lucb_beside,
}
GOALS: dict[str, Case] = {
    "Thresholding by TopTwo, K = 10": thresholding_beside,
    "m-LinGapE, d = 3, K = 4": linear_top_m_beside,
    "APT, K = 10": lambda: budget_beside(
        jb.APT(), SPREAD, jb.AboveLevel(0.5, 0.01), "apt_loop", SPREAD.means, 0.5, 0.01
    ),
    "UCB-E, K = 10": lambda: budget_beside(
        jb.UCBE(2.0), SPREAD, jb.Best(), "ucb_e_loop", SPREAD.means, 2.0
    ),
    "Successive Rejects, K = 10": lambda: budget_beside(
        jb.SuccessiveRejects(), SPREAD, jb.Best(), "successive_rejects_loop", SPREAD.means
    ),
    "Sequential Halving, K = 10": lambda: budget_beside(
        jb.SequentialHalving(), SPREAD, jb.Best(), "sequential_halving_loop", SPREAD.means
    ),
    "OD-LinBAI, d = 4, K = 20": od_linbai_beside,
}


def plain_vmap(player: Any, bandit: Any, goal: Any, steps: int, runs: int = 256) -> Job:
    """What one would write without the engine. No run stops, so none of its lanes is idle."""
    delta = None if goal is None else 0.01

    def run(key: jax.Array) -> Any:
        def step(state: Any, key: jax.Array) -> tuple[Any, Any]:
            choice, noise = jax.random.split(key)
            stop = None if goal is None else player.decide(state, delta=delta, key=choice).stop
            arm, state = player.select(state, choice)
            mean = jnp.asarray(bandit.means)[arm]
            if isinstance(bandit, jb.LinearBandit):
                spread = jnp.broadcast_to(bandit.noise_std, len(bandit.arms))[arm]
                reward = mean + spread * jax.random.normal(noise)
            elif isinstance(bandit, jb.RatingsBandit):
                chances = jnp.asarray(bandit.probabilities)[arm]
                reward = jax.random.choice(noise, jnp.asarray(bandit.ratings), p=chances)
            elif isinstance(getattr(bandit, "family", None), jb.Gaussian):
                reward = mean + jax.random.normal(noise)
            else:
                reward = jax.random.bernoulli(noise, mean).astype(mean.dtype)
            return player.update(state, arm, reward), stop

        first = player.init(bandit.problem, goal, delta=delta)
        last, stops = jax.lax.scan(step, first, jax.random.split(key, steps))
        return last.pulls, stops

    program, keys = jax.jit(jax.vmap(run)), jax.random.split(jax.random.key(0), runs)
    return lambda: (int(np.asarray(program(keys)[0]).sum()), 0.0)


def linear_rule(rule: Any, bandit: Any = HARD, runs: int = 5000) -> dict[str, Job]:
    strategy = jb.Strategy(rule, threshold=THRESHOLD)
    ours = identify(strategy, bandit, GOAL, runs, delta=0.01)
    return {"ours": ours, "plain": plain_vmap(strategy, bandit, GOAL, 400)}


def four_arm_rule(rule: Any, pulls: int = 2000, bandit: Any = FOUR) -> dict[str, Job]:
    strategy = jb.Strategy(rule, threshold=jb.thresholds.LogLog())
    ours = identify(strategy, bandit, jb.Best(), 1000, delta=0.01, max_pulls=pulls)
    return {"ours": ours, "plain": plain_vmap(strategy, bandit, jb.Best(), pulls // 5)}


def policy(rule: Any, bandit: Any = TEN, horizon: int = 2000) -> dict[str, Job]:
    ours = regret(rule, bandit, horizon, 1000)
    return {"ours": ours, "plain": plain_vmap(rule, bandit, None, horizon // 5)}


def _rules() -> dict[str, Case]:
    case, cases = functools.partial, {}
    linear = [jb.LeBAI(), jb.Uniform(), jb.FixedAllocation([1, 3, 0, 0]), jb.LinGame(), jb.DKM()]
    linear += [jb.LinGapE(), jb.XYStatic(), jb.XYAdaptive(), jb.RAGE(), jb.TrackAndStop()]
    for rule in linear:
        cases[f"{rule.name}, d = 2"] = case(linear_rule, rule)
    for rule in jb.LinGame(), jb.LinGapE():
        cases[f"{rule.name}, d = 10"] = case(
            linear_rule, rule, jb.instances.confusing_arm(10), 1000
        )
    for rule in jb.TrackAndStop(), jb.TopTwo(), jb.KLLUCB(), jb.LUCB(), jb.KLRacing(), jb.Racing():
        cases[f"{rule.name}, four arms"] = case(four_arm_rule, rule)
    for variant, pulls in {"TCI": 2000, "T3C": 2000, "TTTS": 200}.items():
        cases[f"TopTwo {variant}"] = case(four_arm_rule, jb.TopTwo(variant=variant), pulls)
    for rule in jb.UCB1(), jb.MOSS(), jb.KLUCB(), jb.KLUCBPlus(), jb.IMED(), jb.Thompson():
        cases[rule.name] = case(policy, rule)
    cases["BayesUCB"] = case(policy, jb.BayesUCB(), horizon=200)
    for rule in jb.LinUCB(), jb.LinTS():
        cases[f"{rule.name}, d = 2"] = case(policy, rule, HARD)
    return cases


RULES = _rules()
MODELS: dict[str, Case] = {
    "FrankWolfe, Bernoulli": functools.partial(four_arm_rule, jb.FrankWolfe()),
    **{
        f"TopTwo TCI, {name}": functools.partial(four_arm_rule, jb.TopTwo(variant="TCI"), 500, own)
        for name, own in _MODELS.items()
    },
}


def sized(rule: Any, num_arms: int, dimension: int = 0, runs: int = 500, pulls: int = 512) -> Job:
    """One call, counted as one unit of work. No run stops before it has made all its pulls."""
    bandit: Any = jb.Bandit(jb.Bernoulli(), np.linspace(0.1, 0.9, num_arms))
    if dimension:
        bandit = on_the_sphere(num_arms, dimension)
    job = regret(rule, bandit, pulls, runs)
    if rule.needs_goal:
        goal = GOAL if dimension else jb.Best(0.05)
        options: Any = (
            {"threshold": glr_threshold(bandit.problem)} if rule.stopping_rules[0] == "glr" else {}
        )
        job = identify(rule, bandit, goal, runs, delta=1e-300, max_pulls=pulls - 1, **options)
    return lambda: (1, job()[1])


def tenfold(rule: Any, name: str, **sizes: int) -> Case:
    larger = sizes | {name: 10 * sizes[name]}
    return lambda: {"ours": sized(rule, **sizes), "larger": sized(rule, **larger)}


def pairs_tenfold(goal: Any, family: Any) -> dict[str, Job]:
    """`TopTwo` under the default threshold. A tuple of ratings stands for their family."""

    def job(num_arms: int) -> Job:
        means = np.linspace(0.1, 0.9, num_arms)
        if isinstance(family, tuple):
            bandit: Any = jb.RatingsBandit(
                family, np.c_[0.9 - 0.8 * means, 0 * means + 0.1, 0.8 * means]
            )
        else:
            bandit = jb.Bandit(family, means)
        pulls = identify(jb.TopTwo(), bandit, goal, 32, delta=1e-300, max_pulls=1023, tile_width=32)
        return lambda: (1, pulls()[1])

    return {"ours": job(20), "larger": job(200)}


_PAIRS = {
    "`lowest=True`": (jb.Best(0.05, lowest=True), jb.Bernoulli()),
    "a multiplicative ε": (GOAL, jb.Gaussian()),
    "`BeatsControl`": (jb.BeatsControl(0, 0.0, 0.05), jb.Bernoulli()),
    "unknown variances": (jb.Best(0.05), jb.Gaussian(known=False)),
    "ratings": (jb.Best(0.05), (0, 0.5, 1)),
}
GROWTH: dict[str, Case] = {
    **{
        f"TopTwo with {name}, K from 20 to 200": functools.partial(pairs_tenfold, *given)
        for name, given in _PAIRS.items()
    },
    **{
        f"{rule.name}, K from 10 to 100": tenfold(rule, "num_arms", num_arms=10, pulls=1024)
        for rule in (jb.UCB1(), jb.KLUCB(), jb.Thompson(), jb.KLLUCB(), jb.TopTwo())
    },
    **{
        f"{rule.name}, K from 100 to 1,000": tenfold(rule, "num_arms", num_arms=100, pulls=4096)
        for rule in (jb.UCB1(), jb.KLUCB(), jb.Thompson(), jb.KLLUCB())
    },
    "LεBAI, d = 2, K from 4 to 40": tenfold(jb.LeBAI(), "num_arms", num_arms=4, dimension=2),
    "LεBAI, d = 10, K from 50 to 500": tenfold(
        jb.LeBAI(), "num_arms", num_arms=50, dimension=10, runs=64, pulls=2048
    ),
    "LεBAI, K = 50, d from 2 to 20": tenfold(jb.LeBAI(), "dimension", num_arms=50, dimension=2),
    "LεBAI, runs from 5,000 to 50,000": tenfold(
        jb.LeBAI(), "runs", num_arms=4, dimension=2, runs=5000
    ),
    "KLUCB, runs from 1,000 to 10,000": tenfold(jb.KLUCB(), "runs", num_arms=10, runs=1000),
    "KLUCB, horizon from 5,000 to 50,000": tenfold(jb.KLUCB(), "pulls", num_arms=10, pulls=5000),
}

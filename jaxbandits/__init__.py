"""Bandit algorithms, optimal allocations and stopping rules in JAX."""

from jaxbandits import bounds, designs, instances, plots, sweeps, thresholds, tuning
from jaxbandits.advice.decision import advise
from jaxbandits.algorithms.fixed import FixedAllocation, Uniform
from jaxbandits.algorithms.games import DKM, LinGame
from jaxbandits.algorithms.index_policies import (
    IMED,
    KLUCB,
    MOSS,
    UCB1,
    BayesUCB,
    KLUCBPlus,
    Thompson,
)
from jaxbandits.algorithms.intervals import KLLUCB, LUCB, KLRacing, Racing
from jaxbandits.algorithms.lebai import LeBAI
from jaxbandits.algorithms.linear_policies import LinTS, LinUCB
from jaxbandits.algorithms.lingape import LinGapE
from jaxbandits.algorithms.rage import RAGE
from jaxbandits.algorithms.rule import SamplingRule
from jaxbandits.algorithms.state import State
from jaxbandits.algorithms.strategy import Strategy
from jaxbandits.algorithms.top_two import TopTwo
from jaxbandits.algorithms.track_and_stop import TrackAndStop
from jaxbandits.algorithms.xy import XYAdaptive, XYStatic
from jaxbandits.complexity.allocation import (
    allocation_time,
    characteristic_time,
    closest_alternative,
    optimal_allocation,
)
from jaxbandits.numerics.lanes import plain_vmap
from jaxbandits.numerics.pytrees import pytree, static
from jaxbandits.numerics.random import argmax
from jaxbandits.problems.families import Bernoulli, Exponential, Gaussian, Poisson
from jaxbandits.problems.goals import Best, TopM
from jaxbandits.problems.independent import Bandit, Problem
from jaxbandits.problems.instances import stack
from jaxbandits.problems.linear import LinearBandit, LinearProblem
from jaxbandits.problems.parameter_sets import Ball, Box, Polytope
from jaxbandits.simulation.conformance import check_rule
from jaxbandits.simulation.identification import identify
from jaxbandits.simulation.regret import minimize_regret
from jaxbandits.simulation.replay import replay
from jaxbandits.sweeps.driver import sweep

__all__ = [
    "DKM",
    "IMED",
    "KLLUCB",
    "KLUCB",
    "LUCB",
    "MOSS",
    "RAGE",
    "UCB1",
    "Ball",
    "Bandit",
    "BayesUCB",
    "Bernoulli",
    "Best",
    "Box",
    "Exponential",
    "FixedAllocation",
    "Gaussian",
    "KLRacing",
    "KLUCBPlus",
    "LeBAI",
    "LinGame",
    "LinGapE",
    "LinTS",
    "LinUCB",
    "LinearBandit",
    "LinearProblem",
    "Poisson",
    "Polytope",
    "Problem",
    "Racing",
    "SamplingRule",
    "State",
    "Strategy",
    "Thompson",
    "TopM",
    "TopTwo",
    "TrackAndStop",
    "Uniform",
    "XYAdaptive",
    "XYStatic",
    "advise",
    "allocation_time",
    "argmax",
    "bounds",
    "characteristic_time",
    "check_rule",
    "closest_alternative",
    "designs",
    "identify",
    "instances",
    "minimize_regret",
    "optimal_allocation",
    "plain_vmap",
    "plots",
    "pytree",
    "replay",
    "stack",
    "static",
    "sweep",
    "sweeps",
    "thresholds",
    "tuning",
]

"""Bandit algorithms, optimal allocations and stopping rules in JAX."""

from jaxbandits import bounds, designs, instances, parts, plots, sweeps, thresholds, tuning
from jaxbandits.advice.arguments import Bounded
from jaxbandits.advice.decision import advise
from jaxbandits.advice.forecast import plan
from jaxbandits.advice.paired.items import advise_items
from jaxbandits.allocation.sharing import shared_allocation
from jaxbandits.allocation.times import (
    allocation_time,
    characteristic_time,
    closest_alternative,
    optimal_allocation,
)
from jaxbandits.families import Bernoulli, Exponential, Family, Gaussian, Poisson
from jaxbandits.families.conformance import check_family
from jaxbandits.goals import (
    AboveLevel,
    AllGood,
    BeatsControl,
    Best,
    BestFeasible,
    Goal,
    ParetoSet,
    TopM,
)
from jaxbandits.models.conformance import check_model
from jaxbandits.models.general.bandit import ModelBandit
from jaxbandits.models.general.model import Model
from jaxbandits.models.independent.bandit import Bandit, Problem
from jaxbandits.models.independent.ratings import RatingsBandit
from jaxbandits.models.linear.bandit import LinearBandit, LinearProblem
from jaxbandits.models.logistic.bandit import LogisticBandit
from jaxbandits.models.parameter_sets import Ball, Box, Polytope
from jaxbandits.models.table.bandit import TableBandit
from jaxbandits.models.vector.bandit import VectorBandit
from jaxbandits.numerics.lanes import plain_vmap
from jaxbandits.numerics.random.bits import argmax
from jaxbandits.numerics.tracing.pytrees import pytree, static
from jaxbandits.rules.budget.apt import APT
from jaxbandits.rules.budget.od_linbai import ODLinBAI
from jaxbandits.rules.budget.sequential_halving import SequentialHalving
from jaxbandits.rules.budget.successive_rejects import SuccessiveRejects
from jaxbandits.rules.budget.ucb_e import UCBE
from jaxbandits.rules.identification.block_bets import BlockBets
from jaxbandits.rules.identification.fixed import FixedAllocation, Uniform
from jaxbandits.rules.identification.frank_wolfe import FrankWolfe
from jaxbandits.rules.identification.games import DKM, LinGame
from jaxbandits.rules.identification.intervals import KLLUCB, LUCB, KLRacing, Racing
from jaxbandits.rules.identification.lebai import LeBAI
from jaxbandits.rules.identification.lingape import LinGapE
from jaxbandits.rules.identification.rage import RAGE
from jaxbandits.rules.identification.top_two import TopTwo
from jaxbandits.rules.identification.track_and_stop import TrackAndStop
from jaxbandits.rules.identification.xy import XYAdaptive, XYStatic
from jaxbandits.rules.regret.index_policies import (
    IMED,
    KLUCB,
    MOSS,
    UCB1,
    BayesUCB,
    KLUCBPlus,
    Thompson,
)
from jaxbandits.rules.regret.linear_policies import LinTS, LinUCB
from jaxbandits.rules.rule import SamplingRule
from jaxbandits.rules.state import State
from jaxbandits.rules.strategy import Strategy
from jaxbandits.simulation.conformance import check_goal, check_rule
from jaxbandits.simulation.exploration import explore
from jaxbandits.simulation.identification import identify
from jaxbandits.simulation.regret import minimize_regret
from jaxbandits.simulation.replay import replay
from jaxbandits.stacking import stack
from jaxbandits.stopping.rule import StoppingRule
from jaxbandits.sweeps.driver import sweep

__all__ = [
    "APT",
    "DKM",
    "IMED",
    "KLLUCB",
    "KLUCB",
    "LUCB",
    "MOSS",
    "RAGE",
    "UCB1",
    "UCBE",
    "AboveLevel",
    "AllGood",
    "Ball",
    "Bandit",
    "BayesUCB",
    "BeatsControl",
    "Bernoulli",
    "Best",
    "BestFeasible",
    "BlockBets",
    "Bounded",
    "Box",
    "Exponential",
    "Family",
    "FixedAllocation",
    "FrankWolfe",
    "Gaussian",
    "Goal",
    "KLRacing",
    "KLUCBPlus",
    "LeBAI",
    "LinGame",
    "LinGapE",
    "LinTS",
    "LinUCB",
    "LinearBandit",
    "LinearProblem",
    "LogisticBandit",
    "Model",
    "ModelBandit",
    "ODLinBAI",
    "ParetoSet",
    "Poisson",
    "Polytope",
    "Problem",
    "Racing",
    "RatingsBandit",
    "SamplingRule",
    "SequentialHalving",
    "State",
    "StoppingRule",
    "Strategy",
    "SuccessiveRejects",
    "TableBandit",
    "Thompson",
    "TopM",
    "TopTwo",
    "TrackAndStop",
    "Uniform",
    "VectorBandit",
    "XYAdaptive",
    "XYStatic",
    "advise",
    "advise_items",
    "allocation_time",
    "argmax",
    "bounds",
    "characteristic_time",
    "check_family",
    "check_goal",
    "check_model",
    "check_rule",
    "closest_alternative",
    "designs",
    "explore",
    "identify",
    "instances",
    "minimize_regret",
    "optimal_allocation",
    "parts",
    "plain_vmap",
    "plan",
    "plots",
    "pytree",
    "replay",
    "shared_allocation",
    "stack",
    "static",
    "sweep",
    "sweeps",
    "thresholds",
    "tuning",
]

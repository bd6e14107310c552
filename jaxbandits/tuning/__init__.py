"""Learn a strategy, any of its parts or a regret policy by gradient, and audit its errors."""

from jaxbandits.rules.randomized import RandomizedRule
from jaxbandits.tuning.auditing import audit
from jaxbandits.tuning.calibrated import Calibrated
from jaxbandits.tuning.fitting import fit_threshold
from jaxbandits.tuning.importance import importance_sample
from jaxbandits.tuning.joint import tune
from jaxbandits.tuning.policies import tune_policy
from jaxbandits.tuning.proven import fit_proven
from jaxbandits.tuning.recording import record
from jaxbandits.tuning.sampling import tune_rule
from jaxbandits.tuning.search import worst_instance
from jaxbandits.tuning.smooth import smooth_estimates
from jaxbandits.tuning.storage import load_threshold, save_threshold

__all__ = [
    "Calibrated",
    "RandomizedRule",
    "audit",
    "fit_proven",
    "fit_threshold",
    "importance_sample",
    "load_threshold",
    "record",
    "save_threshold",
    "smooth_estimates",
    "tune",
    "tune_policy",
    "tune_rule",
    "worst_instance",
]

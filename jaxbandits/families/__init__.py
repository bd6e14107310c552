"""Laws of rewards, indexed by their means."""

from jaxbandits.families.bernoulli import Bernoulli
from jaxbandits.families.exponential import Exponential
from jaxbandits.families.family import Family, require_family
from jaxbandits.families.gaussian import Gaussian
from jaxbandits.families.poisson import Poisson

__all__ = ["Bernoulli", "Exponential", "Family", "Gaussian", "Poisson", "require_family"]

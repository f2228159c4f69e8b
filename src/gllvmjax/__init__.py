"""Latent-variable mixed models: what covaries, at which level, and how sure you can be."""

from importlib.metadata import version

from gllvmjax.garbage import collected_once

with collected_once():
    from gllvmjax import plot
    from gllvmjax.api import fit, screen
    from gllvmjax.community.gllvm import gllvm
    from gllvmjax.control import Control
    from gllvmjax.errors import DataError, FitWarning, FormulaError
    from gllvmjax.families.categories import BetaBinomial as betabinomial
    from gllvmjax.families.categories import Binomial as binomial
    from gllvmjax.families.categories import Ordinal as ordinal
    from gllvmjax.families.continuous import Beta as beta
    from gllvmjax.families.continuous import Gamma as gamma
    from gllvmjax.families.continuous import Gaussian as gaussian
    from gllvmjax.families.continuous import Lognormal as lognormal
    from gllvmjax.families.continuous import Student as student
    from gllvmjax.families.counts import NegativeBinomial1 as nbinom1
    from gllvmjax.families.counts import NegativeBinomial2 as nbinom2
    from gllvmjax.families.counts import Poisson as poisson
    from gllvmjax.families.tweedie import Tweedie as tweedie
    from gllvmjax.families.zeros import HurdleGamma as hurdle_gamma
    from gllvmjax.families.zeros import HurdleLognormal as hurdle_lognormal
    from gllvmjax.families.zeros import TruncatedNegativeBinomial2 as truncated_nbinom2
    from gllvmjax.families.zeros import TruncatedPoisson as truncated_poisson
    from gllvmjax.families.zeros import ZeroInflatedNegativeBinomial2 as zi_nbinom2
    from gllvmjax.families.zeros import ZeroInflatedPoisson as zi_poisson
    from gllvmjax.files.tables import read
    from gllvmjax.longitudinal import lag, within_between
    from gllvmjax.priors.prior import Prior
    from gllvmjax.results.fit import Fit, load
    from gllvmjax.results.posterior import Posterior
    from gllvmjax.spirals.api import spiral
    from gllvmjax.spirals.fit import SpiralFit
    from gllvmjax.spirals.posterior import SpiralPosterior
    from gllvmjax.studies.compare import compare
    from gllvmjax.studies.coverage import coverage
    from gllvmjax.studies.ranks import select_rank
    from gllvmjax.studies.simulate import simulate

__version__ = version("gllvmjax")
__all__ = ["Control", "DataError", "Fit", "FitWarning", "FormulaError", "fit", "gllvm", "plot", "screen"]
__all__ += ["compare", "coverage", "load", "read", "select_rank", "simulate"]
__all__ += ["Posterior", "Prior", "lag", "within_between"]
__all__ += ["SpiralFit", "SpiralPosterior", "spiral"]
__all__ += ["beta", "betabinomial", "binomial", "gamma", "gaussian", "hurdle_gamma", "hurdle_lognormal", "lognormal"]
__all__ += ["nbinom1", "nbinom2", "ordinal", "poisson", "student", "truncated_nbinom2", "truncated_poisson", "tweedie"]
__all__ += ["zi_nbinom2", "zi_poisson"]

"""A prior's log-density for one model, up to a constant, as a traceable function of its parameters in user units."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from scipy import special

from gllvmjax.arrays import AnyArray, Floats
from gllvmjax.model.tiers import Tier
from gllvmjax.priors.prior import MatrixF
from gllvmjax.sources.parameters import SourceParameter

_NORMAL_DF = 1e12
_PRIOR_DRAWS = 200_000


class Students(NamedTuple):
    """Independent ones, as arrays."""

    df: Floats
    mean: Floats
    scale: Floats

    def log_density(self, values: AnyArray) -> AnyArray:
        return self.of_squares((values - self.mean) ** 2, 1)

    def only(self, which: AnyArray) -> "Students":
        return Students(*(part[which] for part in self))

    def of_squares(self, squares: AnyArray, dimensions: int) -> AnyArray:
        df = np.minimum(self.df, _NORMAL_DF)
        return -jnp.sum((df + dimensions) / 2 * jnp.log1p(squares / (df * self.scale**2)))

    def precision(self, values: Floats) -> Floats:
        """Of the normal distribution whose log-density has the same slope here."""
        df = np.minimum(self.df, _NORMAL_DF)
        return (df + 1) / (df * self.scale**2 + (values - self.mean) ** 2)


class Factor(NamedTuple):
    """Of a tier's Σ in the user's units, with its effects term by term."""

    loadings: AnyArray
    unique: AnyArray  # SDs

    @classmethod
    def of(cls, tier: Tier, theta: AnyArray) -> "Factor":
        stack = theta.shape[:-1]
        loadings = tier.user_loadings(theta).reshape(*stack, tier.mode.size, tier.mode.rank)
        return cls(loadings, (tier.user_unique(theta).reshape(*stack, -1) + 1e-300) ** 0.5)


@dataclass(frozen=True)
class TierPrior:
    tier: Tier
    sd: Students
    loadings: Students
    lkj: float
    matrix_f: MatrixF | None  # with its scale as a matrix

    def log_density(self, factor: Factor) -> AnyArray:
        """A `dep` tier's is over its SDs and correlations, or under matrix-F over the entries of Σ."""
        variances = jnp.sum(factor.loadings**2, axis=1)
        if self.tier.design.mode != "dep":
            free = self.tier.distinct_variances
            return self.sd.only(free).log_density(factor.unique[free]) + self.loadings.of_squares(
                variances, self.tier.mode.rank
            )
        size, sigma = len(variances), factor.loadings @ factor.loadings.T
        if prior := self.matrix_f:
            spread = jnp.linalg.slogdet(prior.scale + sigma)[1]
            return _power(prior.nu - size - 1, factor.loadings) - (prior.nu + prior.delta + size - 1) / 2 * spread
        sd = jnp.sqrt(variances + 1e-300)
        return self.sd.log_density(sd) + _power(2 * (self.lkj - 1), factor.loadings / sd[:, None])

    def correlation_density_at_zero(self, first: int, second: int) -> float:
        if self.matrix_f is None:
            shape = self.lkj - 1 + self.tier.mode.size / 2
            return float(np.exp(-special.betaln(0.5, shape)))
        # Given Ψ it is a Wishart correlation's, in closed form. Ψ's own correlation is drawn by Bartlett's method.
        nu, df, scale, rng = self.matrix_f.nu, self.matrix_f.delta + 1, self.matrix_f.scale, np.random.default_rng(0)
        rho = scale[first, second] / np.sqrt(scale[first, first] * scale[second, second])
        along = rho / np.sqrt(1 - rho**2) * np.sqrt(rng.chisquare(nu, _PRIOR_DRAWS)) + rng.standard_normal(_PRIOR_DRAWS)
        unshared = 1 / (1 + along**2 / rng.chisquare(nu - 1, _PRIOR_DRAWS))
        return float(np.exp(-special.betaln(0.5, (df - 1) / 2)) * np.mean(unshared ** (df / 2)))


@dataclass(frozen=True)
class Priors:
    coefficients: Students
    tiers: Sequence[TierPrior]
    sources: Sequence[tuple[Tier, SourceParameter, Students]]  # those that are not flat, each on its link's scale

    def of_sources(self, theta: AnyArray) -> AnyArray:
        return sum(
            prior.log_density(parameter.linked(tier.of_source(theta))) for tier, parameter, prior in self.sources
        )

    def of_tiers(self, factors: Sequence[Factor]) -> AnyArray:
        return sum(
            (prior.log_density(factor) for prior, factor in zip(self.tiers, factors, strict=True)), jnp.zeros(())
        )


def _power(power: float, root: AnyArray) -> AnyArray:
    """The logarithm of |det root| to a power. To the power zero, a singular root is as good as any."""
    return power * jnp.linalg.slogdet(root)[1] if power else 0.0

"""Simulated studies with known truth. They are drawn in plain NumPy, not by the package."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from scipy.special import expit


def low_rank(loadings, unique):
    loadings = np.reshape(loadings, (len(loadings), -1))
    return loadings @ loadings.T + unique * np.eye(len(loadings))


@dataclass(frozen=True)
class Study:
    individuals: int
    occasions: int
    sigma: dict  # by level: id, and perhaps occasion
    terms: str
    family: str = "gaussian"
    intercept: float = 0.0
    gaps: float = 0.0
    options: dict = field(default_factory=dict)

    @property
    def n_traits(self):
        return len(self.sigma["id"])

    @property
    def formula(self):
        return f"traits(t0:t{self.n_traits - 1}) ~ 1 + {self.terms}"

    def draw(self, rng):
        rows = np.arange(self.individuals * self.occasions)
        levels = {"id": rows // self.occasions, "occasion": rows}
        eta = self.intercept + sum(
            rng.multivariate_normal(np.zeros(self.n_traits), sigma, levels[name][-1] + 1)[levels[name]]
            for name, sigma in self.sigma.items()
        )
        if self.family != "gaussian":
            eta = rng.binomial(1, expit(eta)) if self.family == "binomial" else rng.poisson(np.exp(eta))
        y = np.where(rng.random(eta.shape) < self.gaps, np.nan, eta)
        return pd.DataFrame(y).add_prefix("t").assign(**levels)

    def repeatability(self):
        total = sum(np.diag(sigma) for sigma in self.sigma.values())
        link = {"gaussian": 0, "binomial": np.pi**2 / 3, "poisson": np.log1p(np.exp(-self.intercept - total / 2))}
        return np.diag(self.sigma["id"]) / (total + link[self.family])

    def correlations(self, level):
        sd = np.sqrt(np.diag(self.sigma[level]))
        return (self.sigma[level] / np.outer(sd, sd))[np.triu_indices(len(sd), 1)]


def ranks(between, within=None):
    return f"latent(1 | id, d = {between})" + ("" if within is None else f" + latent(1 | occasion, d = {within})")


SYNDROMES = {
    "id": low_rank([[0.55, 0], [0.45, 0.05], [-0.4, 0], [0.05, 0.55], [0.05, 0.45], [0, 0.35]], 0.10),
    "occasion": low_rank([0.25, 0.2, -0.18, 0.22, 0.2, 0.18], 0.35),
}
FOUR = {name: sigma[:4, :4] for name, sigma in SYNDROMES.items()}
COUNTS = {"id": low_rank([0.55, 0.45, -0.4, 0.35], 0.15), "occasion": low_rank([0.35, 0.3, -0.25, 0.3], 0.12)}
PRESENCES = {"id": low_rank([1.1, 0.9, -0.8, 0.7], 0.6)}
WELL_SPECIFIED = {
    "syndromes": Study(150, 6, SYNDROMES, ranks(2, 1)),
    "small_dep": Study(40, 3, FOUR, "dep(1 | id) + dep(1 | occasion)"),
    "small_ranks": Study(40, 3, SYNDROMES, ranks(2, 1)),
    "poisson": Study(100, 6, COUNTS, ranks(1, 1), "poisson", intercept=1.5),
    "binary": Study(100, 6, PRESENCES, ranks(1), "binomial"),
}

"""The weak penalty for traits whose maximum-likelihood estimate does not exist, or has run away.

docs/families.md gives the rule, and benchmarks/studies.py the simulations that chose its numbers.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import special

from gllvmjax.arrays import Flags, Floats
from gllvmjax.families.links import LINKS
from gllvmjax.likelihood.evaluation import Evaluation
from gllvmjax.likelihood.laplace.likelihood import LaplaceLikelihood
from gllvmjax.model.laplace import LaplaceModel, link_scale
from gllvmjax.model.model import Model
from gllvmjax.model.predictor import Predictor
from gllvmjax.optimise.metric import shared_information

# On the logit's scale. A probit's are smaller by the ratio of the two links' SDs.
RUNAWAY_SD = 8.0
RUNAWAY_SD_OF_COUNTS = 15.0
LOADING_SD = 2.0
COEFFICIENT_SD = 3.0
_FIRMEST = 50.0
_NO_INFORMATION = 0.01  # a hundredth of what one event gives


@dataclass(frozen=True)
class Trouble:
    """Flags for each trait, and one for the effects that they share."""

    runaway: Flags
    separated: Flags
    zero_separated: Flags
    shared_separated: bool = False

    @classmethod
    def none(cls, n_traits: int) -> "Trouble":
        return cls(*np.zeros((3, n_traits), dtype=bool))

    def __or__(self, other: "Trouble") -> "Trouble":
        return Trouble(
            self.runaway | other.runaway,
            self.separated | other.separated,
            self.zero_separated | other.zero_separated,
            self.shared_separated or other.shared_separated,
        )

    @cached_property
    def count(self) -> int:
        return int(np.sum([self.runaway, self.separated, self.zero_separated])) + self.shared_separated

    @property
    def traits(self) -> Flags:
        return self.runaway | self.separated | self.zero_separated


def can_run_away(model: Model) -> Flags:
    return np.array([not family.continuous for family in model.design.families])


def is_binary(model: Model) -> Flags:
    """Or ordinal: the traits of which one observation says least."""
    return np.array([family.is_ordinal or getattr(family, "binary", False) for family in model.design.families])


def latent_sd(model: LaplaceModel, theta: Floats) -> Floats:
    """Each trait's SD over all tiers, on the logit's scale where the link is for a probability."""
    tiers = model.tiers_with_loadings
    return np.sqrt(sum((tier.variance(theta) for tier in tiers), np.zeros(len(model.unit)))) / link_scale(model)


def find_trouble(likelihood: LaplaceLikelihood, at: Evaluation) -> Trouble:
    model, observed = likelihood.model, likelihood.model.design.observed
    families, discrete = model.design.families, can_run_away(model)
    has_zeros = model.design.has_zero_part
    limit = np.array([RUNAWAY_SD if family.link in LINKS else RUNAWAY_SD_OF_COUNTS for family in families])
    weight = np.abs(likelihood.by_cell(at, "weight")) + ~(discrete | has_zeros) * observed
    zero_separated = np.zeros_like(has_zeros)
    if model.zero is not None:
        # A zero part that vanishes in every row is the family's limit, not separation.
        share = special.expit(model.zero(at.theta))
        zero_separated = _lacks_information(model.zero, share * (1 - share) * observed) & (share.max(axis=0) > 0.01)
    runaway = discrete & (latent_sd(model, at.theta) > limit)
    return Trouble(
        runaway,
        _lacks_information(model.free_mean, weight) & ~runaway,
        zero_separated,
        bool((np.linalg.eigvalsh(shared_information(model.mean, weight)[0]) < _NO_INFORMATION).any()),
    )


def _lacks_information(part: Predictor, weight: Floats) -> Flags:
    return (np.linalg.eigvalsh(part.information(weight)) < _NO_INFORMATION).any(axis=1)


@dataclass(frozen=True)
class Penalty:
    """A normal prior on the parameters of the traits in trouble."""

    trouble: Trouble
    ridge: Floats
    centre: Floats

    @classmethod
    def on(cls, trouble: Trouble, model: LaplaceModel, centre: Floats) -> "Penalty":
        ridge, precision = np.zeros(model.n_theta), 1 / link_scale(model) ** 2
        for tier in model.tiers_with_loadings:
            by_trait = precision * trouble.runaway / LOADING_SD**2
            by_trait = by_trait if tier.design.per_trait else by_trait.max(keepdims=True)
            for entries in (tier.loadings, tier.unique.reshape(*tier.unique.shape, 1)):
                np.add.at(ridge, entries.index, by_trait[:, None] * (entries.weight != 0))
        grid = model.free_mean.grid
        np.add.at(
            ridge,
            grid.index,
            precision * (trouble.runaway | trouble.separated) / COEFFICIENT_SD**2 * (grid.weight != 0),
        )
        ridge[model.mean.common.index] = trouble.shared_separated * precision.max() / COEFFICIENT_SD**2
        for _, roots in model.axes.bent if model.axes else ():
            np.add.at(ridge, roots.index, precision * trouble.runaway / LOADING_SD**2 + 0 * roots.weight)
        if model.zero is not None:
            np.add.at(
                ridge, model.zero.grid.index, trouble.zero_separated / COEFFICIENT_SD**2 * (model.zero.grid.weight != 0)
            )
        return cls(trouble, ridge, centre)

    def tightened(self, model: LaplaceModel, theta: Floats) -> "Penalty | None":
        """Laplace's error rewards a binary trait's runaway at every site, so with many it can outweigh the penalty."""
        still = self.trouble.runaway & is_binary(model) & (latent_sd(model, theta) > RUNAWAY_SD)
        loadings = Penalty.on(replace(Trouble.none(len(still)), runaway=still), model, self.centre).ridge > 0
        loadings[model.mean.parameters.start :] = False
        if not loadings.any() or self.ridge[loadings].max() > _FIRMEST:
            return None
        return replace(self, ridge=self.ridge * np.where(loadings, 4, 1))

    def added_to(self, at: Evaluation) -> Evaluation:
        if not self.trouble.count:
            return at
        gradient = self.ridge * (at.theta - self.centre)
        penalty = float(gradient @ (at.theta - self.centre) / 2)
        return replace(at, value=at.value + penalty, gradient=at.gradient + gradient, penalty=penalty)

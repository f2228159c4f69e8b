"""A model whose traits are all Gaussian. Its parameters are the tiers'; the fixed effects are profiled out."""

from dataclasses import dataclass, replace
from itertools import compress

import numpy as np

from gllvmjax.arrays import Flags, Floats, block_diagonal
from gllvmjax.design.design import META, Design, Parts
from gllvmjax.errors import DataError
from gllvmjax.model.axes import Moments
from gllvmjax.model.fixed import Fixed, standardise_fixed
from gllvmjax.model.model import VARIANCE_FLOOR, Model, make_tiers, quoted, tiers_with_residual, unique_of_rows
from gllvmjax.model.moments import estimate_moments
from gllvmjax.model.tiers import standardise_terms


@dataclass(frozen=True)
class GaussianModel(Model):
    fixed: Fixed

    @property
    def n_theta(self) -> int:
        return self.tiers[-1].parameters.stop

    @property
    def root_weight(self) -> Floats:
        return np.ones((1, 1)) if self.design.weights is None else np.sqrt(self.design.weights)

    @property
    def kept(self) -> Parts:
        return Parts(self.fixed.kept)

    def on_cells(self, observed: Flags) -> "GaussianModel":
        design = self.design.on_cells(observed)
        fixed = standardise_fixed(design.fixed, design.y - design.offset, design.cell_weight, np.inf)
        return replace(self, design=design, fixed=fixed)

    def coefficients(self, theta: Floats, beta: Floats) -> Floats:
        return beta @ self.fixed.to_user.T

    def simulate(self, theta: Floats, beta: Floats, rng: np.random.Generator) -> Floats:
        y = self.design.offset + self.fixed.mean(beta)
        for tier in self.tiers:
            y = y + tier.draw(theta, rng)[0] / (self.root_weight if tier.in_residual else 1)
        return y * self.design.observed

    def steps(self, theta: Floats) -> Floats:
        """About one standard error of each parameter."""
        return 1 / np.sqrt(np.concatenate([tier.information(theta) for tier in self.tiers]))

    def covariance(self, theta: Floats) -> Floats:
        """A rough guess, tier by tier."""
        return block_diagonal([np.linalg.inv(tier.information(theta, diagonal=False))[None] for tier in self.tiers])[0]

    def moments_of(self, y: Floats) -> list[Moments]:
        """For another response on the same design."""
        residual = self.fixed.least_squares(y - self.design.offset)[1]
        designs = [tier.design for tier in self.tiers]
        moments = estimate_moments(designs, [tier.z for tier in self.tiers], residual, self.fixed.cell_weight)[0]
        return [found.standardised() for found in moments]


def build_gaussian_model(design: Design, reml: bool, limit_gb: float) -> GaussianModel:
    designs = tiers_with_residual(design, limit_gb)
    y = design.y - design.offset
    weight = design.cell_weight
    fixed = standardise_fixed(design.fixed, y, weight, limit_gb)
    residual = fixed.least_squares(y)[1]
    _refuse_exact_fit(design, y, residual)
    terms = [standardise_terms(tier) for tier in designs]
    moments, rows = estimate_moments(designs, [z for z, _ in terms], residual, weight)
    # Weights divide the residual and a tier in its place, but no other tier. Beside meta_V, none is in its place.
    is_plain = design.weights is None and META not in design.residual_holder
    in_residual = [tier.is_row_level and (is_plain or tier.grouping.name in design.residual_holder) for tier in designs]
    labels = [("mean", *label) for label in design.fixed.labels]
    tiers = make_tiers(designs, terms, moments, in_residual)
    return GaussianModel(
        design=design,
        tiers=tiers,
        phi=unique_of_rows(tiers, len(design.traits)).reshape(1, -1),
        floor=VARIANCE_FLOOR * np.diag(rows.total),
        reml=reml,
        labels=tuple(compress(labels, fixed.kept)),
        redundant=tuple(compress(labels, ~fixed.kept)),
        fixed=fixed,
    )


def _refuse_exact_fit(design: Design, y: Floats, residual: Floats) -> None:
    exact = np.einsum("nt,nt->t", residual, residual) <= 1e-26 * np.einsum("nt,nt,nt->t", y, y, design.observed)
    if exact.any():
        raise DataError(
            f"The fixed effects fit {quoted(list(compress(design.traits, exact)))} exactly, which leaves no "
            "variance to estimate. Check that it is not also a covariate, and has more values than coefficients."
        )

"""Health checks for covariance among the traits that the model attributes to the wrong tier, or to no trait."""

from collections.abc import Iterator

import numpy as np
from scipy import special

from gllvmjax.arrays import Floats, sum_by
from gllvmjax.design.design import INTERCEPT, Design, Grouping, TierDesign
from gllvmjax.health.check import WARN, Check
from gllvmjax.model.columns import apply_columns, orthogonalise, project_on, weighted_gram
from gllvmjax.model.laplace import working_response

_MAX_CORRELATION = 0.2
_SIGNIFICANCE = 0.001  # over all pairs of traits
_MAX_SD_RATIO = 2.0
_MAX_COST = 2e9  # multiplications
_SWEEPS = 10


def check_residual_correlation(design: Design) -> Iterator[Check]:
    """Without a tier for the rows, a correlation within them biases the correlations of the tiers above."""
    linking = [tier for tier in design.tiers if tier.n_traits > 1 and (tier.mode == "dep" or tier.rank)]
    linking += [tier for tier in design.tiers if not tier.per_trait and tier.grouping.unreplicated.all()]
    row_count, trait_count = design.y.shape
    if trait_count < 2 or not linking or design.coupling or row_count * trait_count**2 > _MAX_COST:
        return
    if any(tier.grouping.of_traits or tier.grouping.unreplicated.any() for tier in linking):
        return
    # The traits of one long row are paired only by their order, which may be arbitrary, and then shows no correlation.
    tiers = [tier for tier in design.tiers if not (tier.grouping.of_traits or tier.grouping.unreplicated.any())]
    residuals = _remove_effects(design, tiers)
    squares, observed = residuals**2, 1.0 * design.observed
    with np.errstate(all="ignore"):
        products, sums = residuals.T @ residuals, squares.T @ observed
        correlation = np.triu(np.nan_to_num(products / np.sqrt(sums * sums.T)), 1)
        # The variance allows for unequal variances, and for the degrees of freedom that the levels' effects take.
        retained = max(1 - sum(tier.grouping.n_levels * len(tier.terms) for tier in tiers) / row_count, 0.1)
        statistic = np.nan_to_num(np.abs(products) * np.sqrt(retained / (squares.T @ squares)))
    is_significant = statistic > -special.ndtri(_SIGNIFICANCE / (trait_count * (trait_count - 1)))
    first, second = np.unravel_index(np.argmax(np.abs(correlation) * is_significant), correlation.shape)
    if is_significant[first, second] and abs(value := correlation[first, second]) > _MAX_CORRELATION:
        rows = "_row" if design.source.formula.wide else "occasion"
        term = f"dep(1 | {rows})" if design.gaussian.all() else f"latent(1 | {rows})"
        yield Check(
            "residual_correlation", WARN, value, _MAX_CORRELATION,
            f"Within the levels of '{linking[-1].grouping.written}', '{design.traits[first]}' and "
            f"'{design.traits[second]}' have a correlation of {value:.2f}. No tier models it, so it biases the "
            "correlations between levels.",
            f"Add a tier for the traits that are measured together, such as {term}.",
        )  # fmt: skip


def check_shared_effects(design: Design) -> Iterator[Check]:
    """One random intercept for all traits is plausible only if they vary about equally between its levels."""
    if design.measured.sum() < 2:
        return
    for tier in design.tiers:
        grouping = tier.grouping
        is_shared = not (tier.per_trait or tier.spans_traits or grouping.of_traits) and INTERCEPT in tier.terms
        if not is_shared or any(other.per_trait and other.grouping is grouping for other in design.tiers):
            continue
        lower, upper = (bound[design.measured] for bound in _bound_level_sds(_remove_effects(design, []), grouping))
        if lower.max() > _MAX_SD_RATIO * upper.min():
            largest, smallest = np.flatnonzero(design.measured)[[lower.argmax(), upper.argmin()]]
            yield Check(
                f"shared_effect_{grouping.name}", WARN, lower.max() / upper.min(), _MAX_SD_RATIO,
                f"All traits share one effect of '{grouping.written}', but '{design.traits[largest]}' varies much more "
                f"between its levels than '{design.traits[smallest]}', so their shares of variance are wrong.",
                f"Give each trait its own effect, with dep(1 | {grouping.written}), indep() or latent().",
            )  # fmt: skip


def _bound_level_sds(residuals: Floats, grouping: Grouping) -> tuple[Floats, Floats]:
    """Approximate 99% limits of each trait's SD between levels, from a one-way analysis of variance."""
    counts, sums = grouping.replicates, sum_by(grouping.codes, residuals)
    total, level_count = counts.sum(axis=0), np.maximum((counts > 0).sum(axis=0), 2)
    explained = np.sum(sums**2 / np.maximum(counts, 1), axis=0)
    within_df = np.maximum(total - level_count, 1)
    between, within = explained / (level_count - 1), (np.sum(residuals**2, axis=0) - explained) / within_df
    upper, lower = (between * (level_count - 1) / special.chdtri(level_count - 1, tail) for tail in (0.995, 0.005))
    margin = 2.6 * within * np.sqrt(2 / within_df)
    variances = np.maximum([lower - within - margin, upper - within + margin], np.outer([0, 1e-6], between))
    return tuple(np.sqrt(variances * level_count / total))


def _remove_effects(design: Design, tiers: list[TierDesign]) -> Floats:
    """Return least-squares residuals, with each trait's own fixed effects and its own effects of `tiers`' levels."""
    weight = 1.0 * design.observed
    residuals = np.nan_to_num(working_response(design, design.y)[0]) * weight  # on each link's scale
    columns = np.concatenate([design.fixed.values, np.ones((*design.fixed.values.shape[:2], 1))], axis=2)
    columns = orthogonalise(columns)[0] if columns.shape[2] < len(columns) // 2 else columns[:, :, -1:]
    inverse = np.linalg.pinv(weighted_gram(columns, weight), hermitian=True)
    for _ in range(_SWEEPS if tiers else 1):
        residuals -= weight * apply_columns(columns, np.einsum("tab,bt->at", inverse, project_on(columns, residuals)))
        for tier in tiers:
            codes = tier.grouping.codes
            for z in np.moveaxis(tier.values, 2, 0) * weight:
                residuals -= z * (sum_by(codes, z * residuals) / np.maximum(sum_by(codes, z**2), 1e-300))[codes]
    return residuals

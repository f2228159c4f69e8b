"""Whether one model is a special case of the other."""

from collections.abc import Iterator

import jax
import numpy as np

from gllvmjax.arrays import is_nested
from gllvmjax.design.design import INTERCEPT, META, Design, Parts, TierDesign
from gllvmjax.design.rows import Rows
from gllvmjax.families.base import Family
from gllvmjax.families.scaled import Scaled, with_scale, without_scale
from gllvmjax.model.model import Model
from gllvmjax.model.tiers import Tier
from gllvmjax.sources.relation import Relation
from gllvmjax.studies.comparable import by_observation, same_cells

_HUMPS = (None, "axis", "trait")  # each has those before it as special cases


def is_special_case(small: Model, large: Model) -> bool:
    """It errs towards no. Both must have the same rows in the same form."""
    a, b = small.design, large.design
    if small.n_params >= large.n_params or not same_cells(a, b) or not _spans_fixed(small, large):
        return False
    if not (
        np.array_equal(by_observation(a, a.cell_weight), by_observation(b, b.cell_weight))
        and np.array_equal(by_observation(a, a.size), by_observation(b, b.size))
    ):
        return False
    if b.scale is not None and a.scale is None and not _has_constant_scale(large):
        return False
    if not _holds_axes(large, small):
        return False
    if small.coupling and not _holds(large, small, small.coupling):
        return False
    return all(map(_is_limit, _families(a), _families(b))) and all(_holds(large, small, tier) for tier in small.tiers)


def differ_in_fixed_effects_only(small: Model, large: Model) -> bool:
    """Of two that are nested. The χ² distribution holds only then."""

    def rest(model: Model) -> tuple[int, list[Family]]:
        dispersions = sum(not family.scaled and with_scale(family).scaled for family in model.design.families)
        return model.n_params - len(model.labels) - dispersions, list(map(without_scale, _families(model.design)))

    return rest(small) == rest(large)


def _has_constant_scale(model: Model) -> bool:
    owners = {trait for part, trait, term in model.labels if (part, term) == ("scale", INTERCEPT)}
    return len(owners) == model.design.scaled.sum()


def _families(design: Design) -> list[Family]:
    traits = by_observation(design, np.arange(len(design.traits))).astype(int)
    return (
        list(dict.fromkeys(design.families))
        if len(set(design.families)) == 1
        else [design.families[t] for t in dict.fromkeys(traits)]
    )


def _is_limit(small: Family, large: Family) -> bool:
    if isinstance(large, Scaled):
        return (small.is_gaussian and large.is_scaled_gaussian) or _is_limit(
            getattr(small, "base", small) if small.scaled else small, large.base
        )
    freed = type(small) is type(large) and len(large.parameters) > len(small.parameters)
    return small.link == large.link and (small == large or freed or large.has_limit(small))


def _probe(model: Model) -> Parts:
    """Each part's predictor at every observation, for arbitrary coefficients."""
    rows = Rows.of(model.design, [])
    coefficients = np.random.default_rng(0).standard_normal(len(model.labels))
    return model.design.parts.map(
        lambda _, part: by_observation(model.design, part), model.fixed_parts(coefficients, rows)
    )


def _spans_fixed(small: Model, large: Model) -> bool:
    """Whether the larger model's columns fit an arbitrary predictor of the smaller one's exactly."""
    from scipy.sparse import linalg  # slow to import

    design = large.design
    for k, target in _probe(small).present().items():
        if k not in design.parts.present():
            return False
        panel = np.zeros(design.y.shape)
        panel.ravel()[by_observation(design, np.arange(panel.size).reshape(panel.shape)).astype(int)] = target
        panel = (panel - (design.offset if k == "mean" else 0))[design.observed]
        columns = large.columns_at_cells(k)
        columns = columns / np.maximum(linalg.norm(columns, axis=0), 1e-300)
        left = panel - columns @ linalg.lsqr(columns, panel, atol=1e-14, btol=1e-14, conlim=1e16, iter_lim=5000)[0]
        if np.linalg.norm(left) > 1e-7 * np.linalg.norm(panel):
            return False
    return True


def _is_as_free(host: TierDesign, guest: TierDesign) -> bool:
    """It has the same source, and no constraint that the other lacks."""
    if host.pins is not None:
        pinned = ~np.isnan(host.pins)
        if (
            guest.pins is None
            or guest.pins.shape != pinned.shape
            or not np.array_equal(host.pins[pinned], guest.pins[pinned])
        ):
            return False
    if host.common > (guest.common or not guest.has_diagonal):
        return False
    if _HUMPS.index(host.quadratic) < _HUMPS.index(guest.quadratic):
        return False
    return _holds_source(host.grouping.relation, guest.grouping.relation)


def _holds_source(host: Relation | None, guest: Relation | None) -> bool:
    if host is None:
        return guest is None
    graphs = [own.graph for own in (host, guest) if own]
    if host.relater.related_share is None:  # it is estimated, from none to all
        graphs = [own.unblended for own in (host, guest) if own]
        if guest is None:
            return bool(np.ptp(np.log(graphs[0].covariance().diagonal())) < 1e-3)
    arrays = [jax.tree.leaves((graph.node, graph.rows, graph.precision)) for graph in graphs]
    return guest is not None and all(map(np.array_equal, *arrays))


def _holds_axes(large: Model, small: Model) -> bool:
    """A covariate that is in the larger model's lv has no free coefficients there."""
    a, b = small.design, large.design
    if a.constrained and (b.lv or a.constrained.quadratic):
        host = b.constrained
        if not (host and host.rank >= a.constrained.rank and _is_as_free(host, a.constrained)):
            return False
    free = {term for part, _, term in small.labels if part == "mean"} - set(a.lv)
    return not free & set(b.lv)


def _holds(large: Model, small: Model, tier: Tier) -> bool:
    """Whether the larger model can make this tier's covariance."""
    free_residual = not any(other.design.common or other.name == META for other in large.tiers)
    if tier.name in small.design.residual_holder and not tier.mode.rank and tier.in_residual and free_residual:
        return True  # the families are nested, so it has the residual's place
    hosts, per_trait = list(_hosts(large, small, tier.design)), tier.design.per_trait
    if not hosts or any(host.design.mode == "dep" for host in hosts):
        return bool(hosts)
    # Any host has room for one variance, unless the traits share it and the host keeps them apart.
    if tier.mode.size == 1 and (per_trait or all(host.mode.size == 1 or host.mode.rank for host in hosts)):
        return True
    # Effects that the traits share each take an axis of a host that has its own for every trait.
    n_axes = tier.n_factors if any(host.design.per_trait > per_trait for host in hosts) else tier.mode.rank
    has_diagonal = any(host.mode.unique or (host.in_residual and large.design.gaussian.all()) for host in hosts)
    return any(host.mode.rank >= n_axes for host in hosts) and has_diagonal >= tier.has_own_effects


def _hosts(large: Model, small: Model, guest: TierDesign) -> Iterator[Tier]:
    """The larger model's tiers with the same levels, all of these effects, and no further constraint."""
    codes = by_observation(small.design, guest.grouping.cell_codes).astype(int)
    for tier in large.covariance_tiers:
        host, theirs = tier.design, by_observation(large.design, tier.design.grouping.cell_codes).astype(int)
        has_effects = set(guest.terms) <= set(host.terms) and host.per_trait >= guest.per_trait
        # The traits' free slopes can stand for those of the scores.
        has_slopes = host.informed >= guest.informed or not (large.design.lv or guest.quadratic)
        if (
            has_effects
            and has_slopes
            and is_nested(codes, theirs)
            and is_nested(theirs, codes)
            and _is_as_free(host, guest)
        ):
            yield tier

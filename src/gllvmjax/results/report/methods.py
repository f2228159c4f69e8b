"""A paragraph for a paper's methods."""

import platform
from collections.abc import Collection, Iterator
from importlib.metadata import version
from typing import TYPE_CHECKING

from gllvmjax.design.design import META
from gllvmjax.errors import counted, listing
from gllvmjax.priors.prior import Prior
from gllvmjax.results.summary import fitted_by, traits_by_family, under_penalty

if TYPE_CHECKING:
    from gllvmjax.results.fit import Fit

_INTERVALS = {
    "wald": "Wald's method",
    "profile": "the profile likelihood",
    "widened profile": "the profile likelihood with its cut-off widened for a weak axis",
    "bootstrap": "the percentiles of a parametric bootstrap",
}
_RELATIONS = {
    "animal": ", with additive genetic relationships",
    "phylo": ", related by a phylogeny",
    "kernel": ", related by a given matrix",
    "spatial": ", with a Matérn correlation in space",
    "temporal": ", correlated in time",
}
_LIBRARIES = {"JAX": "jax", "NumPy": "numpy", "SciPy": "scipy", "pandas": "pandas"}


def families_text(fit: "Fit") -> str:
    traits = traits_by_family(fit._model.design)
    return "; ".join(name + f" for {listing(own, 20)}" * (len(traits) > 1) for name, own in traits.items())


def methods_text(fit: "Fit", used: Collection[str], conf: float, refits: str) -> str:
    """`used` are the methods of the intervals, and `refits` describes any bootstrap."""
    ways = " or ".join(text for name, text in _INTERVALS.items() if name in used)
    libraries = ", ".join(f"{name} {version(package)}" for name, package in _LIBRARIES.items())
    return " ".join(
        [
            *_model(fit),
            *[f"The {100 * conf:g}% intervals are from {ways}{refits}, as each table states."] * bool(ways),
            f"We used gllvmjax {version('gllvmjax')} (Python {platform.python_version()}, {libraries}).",
        ]
    )


def _model(fit: "Fit") -> Iterator[str]:
    design, fitted = fit._model.design, fit._fitted
    formula = " ".join(design.source.formula.whole_text.split())
    size = f"{counted(fit.nobs, 'observation')} of {counted(len(fit.traits), 'response')}"
    yield f"We fitted the model {formula} to {size}, by {fitted_by(fit._fitted)}."
    yield f"The {'families were' if len(set(fit.families.values())) > 1 else 'family was'} {families_text(fit)}."
    if design.source.options["weights"] is not None:
        yield "The observations had weights."
    sizes = [
        f"{own.written} ({counted(own.n_levels, 'level')}{_RELATIONS.get(own.kind or '', '')})"
        for own in design.groupings.values()
        if own.kind != META
    ]
    if sizes:
        yield f"It had normal random effects of {listing(sizes, 50)}."
    if any(own.kind == META for own in design.groupings.values()):
        yield "The sampling covariance was taken as known."
    tiers = [tier.design for tier in fit._model.tiers_with_loadings]
    if any(tier.rank > 1 and tier.pins is None and not tier.quadratic for tier in tiers):
        yield "Free loadings were rotated by varimax, with Kaiser's normalisation."
    if isinstance(fitted.prior, Prior):
        yield "The penalty was a stated prior."
    elif fitted.is_penalised:
        penalised = under_penalty(fitted)
        yield f"A weak normal penalty was put on {listing(penalised, 20)}, for want of a finite estimate without it."
    yield from (note.message for note in fit._model.notes if note.component.startswith("dropped"))
    starts = counted(len(fit.optimum.ends), "start")
    yield f"The search, from {starts}, {'converged' if fit.converged else 'did not converge'}."

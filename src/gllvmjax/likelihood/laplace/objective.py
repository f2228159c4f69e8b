"""Laplace's approximation and its gradient, as one traced function.

With h the negative joint log-density and H its Hessian in the effects u, the objective is
f = h(û) + ½ log det H. Neither Newton's iterations nor the factorisation are differentiated. Instead,
with g = h + ½ log det H and v = H⁻¹∇ᵤg held fixed, ∇f is the gradient in the parameters of g − v'∇ᵤh.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from gllvmjax.arrays import AnyArray
from gllvmjax.likelihood.laplace.density import Data, Density, Structure
from gllvmjax.likelihood.laplace.effects import Effects, Factors, diagonal, made_positive, predict, prior_slope, times
from gllvmjax.likelihood.laplace.factor import eliminate, solve

_MOST_STEPS = 200
_SMALL_STEP = 3e-5  # Newton's method then leaves an error near its square
_GRID_POINTS = 31, 81  # for one axis, and for more
_LONGEST_STEP = 4.0  # on a link's scale


class Mode(NamedTuple):
    """The state at the effects' mode."""

    u: Effects
    v: Effects
    eta: AnyArray
    slope: AnyArray  # the first and second derivatives of the negative log-density in eta
    weight: AnyArray
    root: AnyArray  # of the leaves' pivots
    leverage: AnyArray  # each trait's sum of the cells' leverages, and of those times the cells' variances

    def compact(self) -> "Mode":
        """The optimiser holds several modes at once, and no likelihood is computed from these three."""
        return self._replace(**{name: getattr(self, name).astype(jnp.float32) for name in ("eta", "slope", "weight")})


def approximate(structure: Structure, flat: Array, start: Effects, data: Data) -> tuple[Array, Mode]:
    """f without the densities' constants, followed by its gradient in the entries; and the mode."""
    entries, layout = structure.unpack(flat, data.layout), data.layout
    density = Density.of(structure, entries, data)
    u, found = find_mode(density, entries.factors, start)
    eta = density.centre + predict(entries.factors, layout, u)
    (loss, slope, weight), skew = density.with_skew(eta)
    log_det, pull_back, eliminated = jax.vjp(
        lambda factors, weight: eliminate(factors, layout, u, weight, guarded=structure.members > 1),
        entries.factors,
        weight,
        has_aux=True,
    )
    of_factors, of_weight = pull_back(jnp.array(0.5))
    of_mode = slope + skew(of_weight)
    pull = prior_slope(entries.factors, layout, u)
    v = solve(entries.factors, layout, weight, eliminated, of_mode, pull)
    moved = predict(entries.factors, layout, v)
    of_eta = of_mode - times(weight, moved)

    def surrogate(flat: Array) -> Array:
        entries = structure.unpack(flat, layout)
        density, factors = Density.of(structure, entries, data), entries.factors
        total = jnp.sum(of_eta * (density.centre + predict(factors, layout, u)) - slope * predict(factors, layout, v))
        if layout.prior:
            total += (u.border / 2 - v.border) @ prior_slope(factors, layout, u).border
        return total + dot(of_factors, factors) + dot((1, -moved, of_weight), density.derivatives(eta))

    # The term in v corrects the value for what error is left in u.
    value = jnp.sum(loss) - jnp.sum(moved * slope) + dot(pull, u) / 2 - dot(pull, v) + log_det / 2
    packed = jnp.concatenate([jnp.where(found, value, jnp.nan)[None], jax.grad(surrogate)(flat)])
    variance = 2 * diagonal(of_weight)
    leverage = jnp.abs(diagonal(weight) * variance)
    sums = jnp.stack([leverage, leverage * variance]).sum(axis=1)
    return packed, Mode(u, v, eta, slope, weight, eliminated.roots[0][0] if eliminated.roots else None, sums).compact()


class _Newton(NamedTuple):
    n_steps: Array
    accepted: Effects
    value: Array  # h there
    step: Effects  # the next trial is accepted − step
    cautious: Array  # H was indefinite, so use only the cells' positive curvature
    done: Array


def find_mode(density: Density, factors: Factors, start: Effects) -> tuple[Effects, AnyArray]:
    """Newton's method, with step halving."""
    if not jax.tree.leaves(start):
        return start, True
    layout, centre, unitless = density.data.layout, density.centre, density.unitless
    if density.structure.n_bends and start.stages and layout.parents[0] is None:
        start = _in_highest_basin(density, factors, start)

    def iterate(state: _Newton) -> _Newton:
        u = jax.tree.map(jnp.subtract, state.accepted, state.step)
        loss, slope, weight = density.derivatives(centre + predict(factors, layout, u))
        pull = prior_slope(factors, layout, u)
        value = jnp.sum(loss) + dot(pull, u) / 2
        weight = jnp.where(state.cautious, made_positive(weight), weight)
        log_det, eliminated = eliminate(factors, layout, u, weight)
        step = solve(factors, layout, weight, eliminated, slope, pull)
        length = jnp.max(jnp.stack([jnp.max(jnp.abs(part)) for part in jax.tree.leaves(step)]))
        moved = jnp.abs(predict(factors, layout, step))
        reach = jnp.max(moved * unitless)
        if weight.ndim > 2:  # a cell with a tiny SD feels the smallest step
            length = jnp.maximum(length, jnp.max(moved * jnp.sqrt(jnp.abs(diagonal(weight)))))
        worse = ~(value <= state.value + 1e-11 * jnp.abs(value))
        indefinite = ~worse & ~jnp.isfinite(log_det + length)
        share = jnp.minimum(_LONGEST_STEP / reach, 1)
        return _Newton(
            n_steps=state.n_steps + jnp.where(indefinite & state.cautious, _MOST_STEPS, 1),
            accepted=jax.tree.map(lambda old, new: jnp.where(worse, old, new), state.accepted, u),
            value=jnp.where(worse, state.value, value),
            step=jax.tree.map(
                lambda old, new: jnp.where(worse, old / 2, jnp.where(indefinite, 0, share * new)), state.step, step
            ),
            cautious=indefinite,
            done=~worse & ~state.cautious & (length < _SMALL_STEP),
        )

    no = jnp.array(False)
    first = _Newton(jnp.array(0), start, jnp.array(jnp.inf), jax.tree.map(jnp.zeros_like, start), no, no)
    last = lax.while_loop(lambda state: ~state.done & (state.n_steps < _MOST_STEPS), iterate, first)
    return jax.tree.map(jnp.subtract, last.accepted, last.step), last.done


def _in_highest_basin(density: Density, factors: Factors, start: Effects) -> Effects:
    """Humps give a row's scores several modes. A row moves to a point of a grid if that is clearly better."""
    layout, centre, (own, *above) = density.data.layout, density.centre, start.stages

    def by_row(scores: Array) -> Array:
        eta = centre + predict(factors, layout, start._replace(stages=(scores, *above)))
        return density.loss(eta).sum(axis=1) + jnp.sum(scores**2, axis=1) / 2

    def keep_better(best: tuple[Array, Array], point: AnyArray) -> tuple[tuple[Array, Array], None]:
        value = by_row(jnp.broadcast_to(point, own.shape))
        return (jnp.where((value < best[1])[:, None], point, best[0]), jnp.fmin(value, best[1])), None

    rank = own.shape[1]
    axis = np.linspace(-2.5, 2.5, max(round(_GRID_POINTS[rank > 1] ** (1 / rank)), 1))
    grid = np.stack(np.meshgrid(*[axis] * rank), axis=-1).reshape(-1, rank)
    return start._replace(stages=(lax.scan(keep_better, (own, by_row(own) - 0.5), grid)[0][0], *above))


def dot(first: Any, second: Any) -> AnyArray:
    return sum(jnp.sum(a * b) for a, b in zip(jax.tree.leaves(first), jax.tree.leaves(second), strict=True))

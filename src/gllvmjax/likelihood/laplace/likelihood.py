"""The Laplace likelihood of a model, warm-started from one evaluation to the next."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from copy import copy
from dataclasses import replace
from functools import reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from gllvmjax.arrays import AnyArray, Floats
from gllvmjax.compilation.programs import compiled, on_device
from gllvmjax.families.scaled import Scaled
from gllvmjax.likelihood.evaluation import Evaluation
from gllvmjax.likelihood.laplace.constants import Constants, constants, with_constants
from gllvmjax.likelihood.laplace.density import bent_mean
from gllvmjax.likelihood.laplace.effects import diagonal
from gllvmjax.likelihood.laplace.objective import approximate
from gllvmjax.likelihood.laplace.plan import Plan
from gllvmjax.likelihood.laplace.propagation import SWEEPS, propagate
from gllvmjax.likelihood.laplace.quadrature import Rule, integrate
from gllvmjax.limits import require_memory
from gllvmjax.model.axes import noise_edge
from gllvmjax.model.laplace import LaplaceModel
from gllvmjax.model.tiers import Tier

_NODES_A_CELL = 5  # that take as long as Laplace's work on the cell


class LaplaceLikelihood:
    def __init__(self, model: LaplaceModel, limit_gb: float, rule: Rule | None = None) -> None:
        """With a `rule`, quadrature or expectation propagation corrects the approximation."""
        self.model, self.plan, self.rule = model, Plan(model, limit_gb), rule
        self.solver, self.work, structure = self.plan.arrangement.describe(), self.plan.work, self.plan.structure
        self._function: Any = approximate, structure
        if rule and rule.propagates:
            self._function, self.work = (propagate, structure), self.work * SWEEPS
        elif rule:
            self._function = integrate, (structure, rule)
            self.work += model.design.y.size * rule.n_nodes / _NODES_A_CELL
            inner = max(pair.inner.nodes if pair.inner else 1 for pair in rule.pairs)
            at_once = self.plan.shapes.rows * len(model.unit) * inner
            require_memory(8.0 * at_once, limit_gb, "Quadrature", "Use integration='laplace'.")
        self._entries, self._cold = self.plan.flat_entries, on_device(self.plan.no_effects())
        self._load(model.design.y, ())
        example = self._entries.weight, self._cold, self._data[0]
        if self._constants.ride_along:
            self._program = compiled(with_constants, (*self._function, structure), *example)
        else:
            with ThreadPoolExecutor(1) as pool:
                pool.submit(lambda: self._constants.program)
                self._program = compiled(*self._function, *example)

    @property
    def seconds(self) -> float:
        """Roughly, for an evaluation."""
        return 5e-4 + 1.5e-7 * self.work

    def with_response(self, y: Floats) -> "LaplaceLikelihood":
        """The likelihood of another response on the same design."""
        other = copy(self)
        other.model = replace(self.model, design=self.model.design.with_response(y))
        other._load(y, self._constants.sizes)
        return other

    def start_from(self, at: Evaluation | None) -> None:
        """The next search for the effects' mode starts at this evaluation's, or at zero."""
        self._starts = [mode.u for mode in at.modes] if at and at.modes else [self._cold] * len(self.chunks)

    def __call__(self, theta: Floats) -> Evaluation:
        """The value is infinite if the effects' mode was not found."""
        flat = self._entries(theta)
        results = [self._program(flat, start, data) for start, data in zip(self._starts, self._data, strict=True)]
        value, gradient = self._hold_coupling(theta) if self._constants.ride_along else self.constants(theta)
        packed = reduce(np.add, (np.asarray(packed) for packed, _ in results))
        if not np.isfinite(packed).all():
            return Evaluation(theta, np.inf, np.full(len(theta), np.nan))
        at = Evaluation(
            theta,
            value + packed[0],
            gradient + self._entries.pull_back(packed[1:], len(theta)),
            modes=[mode for _, mode in results],
        )
        self.start_from(at)
        return at

    def traced(self, at: Evaluation) -> tuple[Callable[[Array, Array, Any], Array], Any]:
        """The negative log-likelihood as a function of θ, no β, and the data; and those data. Modes start at `at`."""
        (function, setting), families = self._function, self._constants.families

        def value(theta: Array, beta: Array, data: Any) -> Array:
            (starts, chunks, distinct), flat, phi = data, self._entries(theta), self.plan.entries.phi(theta)
            held_flat, held_phi = jax.lax.stop_gradient((flat, phi))
            stacked = jax.tree.map(lambda *parts: jnp.stack(parts), *zip(starts, chunks, strict=True))
            if len(chunks) == 1:
                packed = function(setting, held_flat, starts[0], chunks[0])[0]
            else:
                packed = jax.lax.map(lambda chunk: function(setting, held_flat, *chunk)[0], stacked).sum(axis=0)
            rest: Any = sum(constants(families, held_phi, batch) for batch in distinct)
            # Each comes with its gradient, which the terms that vanish hand on.
            return packed[0] + rest[0] + packed[1:] @ (flat - held_flat) + rest[1:] @ (phi - held_phi).ravel()

        return value, on_device(([mode.u for mode in at.modes], self.chunks, self._constants.batches))

    def constants(self, theta: Floats) -> tuple[float, Floats]:
        """What the effects have no part in, and its gradient."""
        (value, gradient), (held, of_held) = self._constants(theta), self._hold_coupling(theta)
        return value + held, gradient + of_held

    def _hold_coupling(self, theta: Floats) -> tuple[float, AnyArray]:
        """Its variances mean nothing. This term holds them at one, where it vanishes."""
        if (tier := self.model.coupling) is None:
            return 0.0, 0.0
        factor, n = tier.factor()(theta), tier.moments.n_levels
        excess = np.sum(factor**2, axis=-1, keepdims=True) - 1
        return n * np.sum(excess**2) / 4, tier.factor().pull_back(n * excess * factor, len(theta))

    @staticmethod
    def join(by_chunk: Sequence[Any]) -> Any:
        """Arrays of each chunk of rows, as NumPy's arrays over all of them. Any padding is at the end."""
        return jax.tree.map(lambda *chunks: np.concatenate(chunks) if chunks[1:] else np.asarray(chunks[0]), *by_chunk)

    def by_cell(self, at: Evaluation, name: str) -> Floats:
        """The mode's eta, slope or weight, as rows × traits in the model's order. Those of the means alone."""
        values = diagonal(self.join([getattr(mode, name) for mode in at.modes])[: len(self.y)]).astype(float)
        if name == "eta" and self.model.n_bends:
            values = bent_mean(values, self.model.n_bends)
        return values[:, : len(self.plan.back)] if len(self.model.groups) == 1 else values[:, self.plan.back]

    def scale_weight(self) -> Floats:
        """Roughly each cell's information on its scale."""
        families = self.model.design.families
        by_trait = [(2.0 if family.is_log_sd else 0.3) if isinstance(family, Scaled) else 0 for family in families]
        return self.model.design.cell_weight * by_trait

    def marginal_weight(self, at: Evaluation, signed: bool = False) -> Floats:
        """Each cell's information on its predictor, once its own effect is integrated out."""
        weight = self.by_cell(at, "weight")
        weight = weight if signed else np.abs(weight)
        unique = self.model.row_unique(at.theta)
        return weight / (1 + weight * unique**2) if unique.any() else weight

    def level_precision(self, weight: Floats, tier: Tier) -> Floats:
        """With which an average level's effects are seen, as terms × traits."""
        precision = np.einsum("nt,nta->at", weight, tier.z_of("mean") ** 2, optimize=True)
        if tier.design.n_scale_terms:
            precision = precision + np.einsum("nt,nta->at", self.scale_weight(), tier.z_of("scale") ** 2)
        precision = precision / tier.design.grouping.n_levels
        return precision if tier.design.per_trait else precision.sum(axis=1, keepdims=True)

    def axis_strengths(self, at: Evaluation, tier: Tier) -> Floats:
        """Of the tier's principal axes, as multiples of the most that noise alone would show."""
        precision = self.level_precision(self.marginal_weight(at), tier)
        if not tier.in_residual:
            precision = precision / (1 + precision * tier.unique(at.theta)[0] ** 2)
        whitened = (tier.loadings(at.theta)[0] * np.sqrt(precision)[..., None]).reshape(tier.mode.size, -1)
        return (1 + np.linalg.svd(whitened, compute_uv=False) ** 2) / noise_edge(
            tier.mode.size, tier.moments.n_levels, tier.mode.unique
        )

    def effects_of(self, at: Evaluation, tier: Tier) -> Floats:
        """The mode of the tier's standard normal effects, as levels × factors."""
        place = self.plan.arrangement.places[tier]
        if place.stage is None:
            return np.asarray(at.modes[0].u.border)[place.positions]
        by_node = self.join([mode.u.stages[place.stage] for mode in at.modes])
        return by_node[place.node[:, None], place.positions]

    def _load(self, y: Floats, batch_sizes: Sequence[int]) -> None:
        self.y, self.chunks = y, on_device(self.plan.chunks(y))
        self._constants = Constants(self.plan, y, batch_sizes)
        self._data = [(self.chunks[0], self._constants.batches[0])] if self._constants.ride_along else self.chunks
        self.start_from(None)

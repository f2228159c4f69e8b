"""A tier in standardised form: its parameters, and the factor of Σ that they make.

Effects are ordered term by term, each for all traits. The loadings act on orthogonal combinations of
the terms, so that a slope on calendar year is as easy as a centred one; Ψ acts on the terms themselves.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations

import numpy as np

from gllvmjax.arrays import AnyArray, Codes, Flags, Floats, block_diagonal
from gllvmjax.design.design import TierDesign
from gllvmjax.errors import DataError
from gllvmjax.model.axes import Factors, Moments
from gllvmjax.model.columns import orthogonalise
from gllvmjax.model.linear import Linear, concatenate
from gllvmjax.model.modes import Latent, Mode, Unstructured
from gllvmjax.sources.parameters import SourceParameter


@dataclass(frozen=True, eq=False)
class Tier:
    design: TierDesign
    mode: Mode
    z: Floats  # the design's values are z @ basis, over the root of `source_unit`
    basis: Floats
    scale: Floats  # of each effect on z: the SD of crude estimates of it
    moments: Moments  # on that scale
    parameters: slice
    loadings: Linear  # 1 × terms × traits × axes, on z
    unique: Linear  # 1 × terms × traits, on the user's terms
    in_residual: bool  # part of the covariance within a panel row, and so not integrated over
    of_source: Linear  # the source's parameter, which is the tier's last; or a zero

    @property
    def name(self) -> str:
        return self.design.grouping.name

    @property
    def n_free(self) -> int:
        """Parameters less rotations, and no more than Σ has entries."""
        return min(self._n_stated, self.mode.size * (self.mode.size + 1) // 2)

    @property
    def has_too_many_axes(self) -> bool:
        """For its Σ to be split into shared and unique parts."""
        if self.design.pins is None and not self.design.common:
            return self.mode.rank > self.mode.identified_rank
        return self._n_stated > self.n_free

    @property
    def source_parameter(self) -> SourceParameter | None:
        relation = self.design.grouping.relation
        return relation.graph.parameter if relation else None

    @property
    def source_unit(self) -> float:
        return _source_unit(self.design)

    @property
    def is_saturated(self) -> bool:
        """It has a parameter for every entry of Σ."""
        return self.n_free == self.mode.size * (self.mode.size + 1) // 2

    @property
    def by_trait_position(self) -> Codes:
        """Where each effect is among those ordered trait by trait, as users see them."""
        return np.arange(self.mode.size).reshape(self.design.n_traits, -1).T.ravel()

    @property
    def has_own_effects(self) -> bool:
        """It has a Ψ that gives each trait effects of its own."""
        return self.design.per_trait and self.mode.unique

    @property
    def n_factors(self) -> int:
        return self.mode.rank + self.mode.size * self.mode.unique

    def factor(self) -> Linear:
        """L, with Σ = LL' on z, as 1 × terms × traits × factors."""
        if not self.mode.unique:
            return self.loadings
        n_levels, n_terms, n_traits = self.unique.shape
        placing = self.basis[:, None, :, None] * np.eye(n_traits)[:, None, :]
        diagonal = self.unique.reshape(n_levels, 1, 1, n_terms, n_traits).times(placing)
        return concatenate([self.loadings, diagonal.reshape(n_levels, n_terms, n_traits, -1)])

    def user_loadings(self, theta: AnyArray) -> AnyArray:
        """Λ in the user's units, as terms × traits × axes after any leading axes of `theta`."""
        loadings = self.loadings(theta)[..., 0, :, :, :]
        return (
            self._inverse_basis @ loadings.reshape(*loadings.shape[:-2], self.design.n_traits * self.mode.rank)
        ).reshape(loadings.shape)

    def user_unique(self, theta: AnyArray) -> AnyArray:
        """The diagonal of Ψ in the user's units, as terms × traits."""
        return self.unique(theta)[..., 0, :, :] ** 2

    def standardised(self, theta: Floats) -> Factors:
        """The parameters themselves, arranged as loadings and a diagonal."""
        loadings = theta[self.loadings.index].reshape(self.mode.size, self.mode.rank)
        return loadings, (theta[self.unique.index] * (self.unique.weight != 0)).ravel()

    def standardised_factor(self, theta: Floats) -> Floats:
        return self.factor()(theta).reshape(self.mode.size, -1) / self.scale[:, None]

    def pack(self, loadings: AnyArray, unique: AnyArray) -> Floats:
        """The tier's part of a parameter vector."""
        packed = np.zeros(self.parameters.stop)
        packed[self.loadings.index.ravel()] = loadings.ravel()
        free = self.unique.weight.ravel() != 0
        packed[self.unique.index.ravel()[free]] = unique[free]
        return packed[self.parameters]

    def nearly_zero(self, theta: Floats, threshold: float) -> Flags:
        """Which of its parameters are at a stationary zero: any of ψ, or all of Λ."""
        loadings, unique = self.standardised(theta)
        no_loadings = np.full(loadings.shape, np.abs(loadings).max(initial=0) < threshold)
        return self.pack(no_loadings, np.abs(unique) < threshold) > 0

    def information(self, theta: Floats, diagonal: bool = True) -> Floats:
        """Roughly the likelihood's curvature in its parameters, as if the levels' effects were observed."""
        loadings, unique = self.standardised(theta)
        factor = np.hstack([loadings, np.diag(unique)])
        precision = np.linalg.inv(factor @ factor.T + np.diag(np.diag(self.moments.noise) + 1e-6))
        solved, n = precision @ factor, self.moments.n_levels
        # The entries of the factor that are parameters.
        free = np.flatnonzero(self.unique.weight)
        effect, axis = np.indices(loadings.shape).reshape(2, -1)
        effect, axis = np.append(effect, free), np.append(axis, self.mode.rank + free)
        parameter = np.append(self.loadings.index, self.unique.index.ravel()[free]) - self.parameters.start
        # Near zero the likelihood is quartic, with a width of n^(-1/4): hence the √n.
        of_source = [self.source_parameter.information] if self.source_parameter else []
        if diagonal:
            of_entries = np.diag(precision)[effect] * np.sum(factor * solved, axis=0)[axis] + solved[effect, axis] ** 2
            return np.append(n * np.bincount(parameter, of_entries) + np.sqrt(n), of_source)
        crossed = solved[np.ix_(effect, axis)]
        of_entries = precision[np.ix_(effect, effect)] * (factor.T @ solved)[np.ix_(axis, axis)] + crossed * crossed.T
        identity = np.eye(parameter.max() + 1)
        own = n * identity[parameter].T @ of_entries @ identity[parameter] + np.sqrt(n) * identity
        return block_diagonal([own[None], np.diag(of_source)[None]])[0]

    def untied(self, theta: Floats) -> tuple["Tier", Floats]:
        """The same tier with each level's own copy of Λ and ψ appended to the parameters."""
        copies = []
        for part in (self.loadings, self.unique):
            values = np.repeat(part(theta), self.design.grouping.n_levels, axis=0)
            copies.append(Linear(len(theta) + np.arange(values.size).reshape(values.shape), np.ones(values.shape)))
            theta = np.append(theta, values)
        return replace(self, loadings=copies[0], unique=copies[1]), theta

    def z_of(self, part: str, z: Floats | None = None) -> Floats:
        """With zeros for the terms of the other part: "mean" or "scale"."""
        z = self.z if z is None else z
        return z * (self.design.in_scale == (part == "scale")) if self.design.n_scale_terms or part == "scale" else z

    def variance(self, theta: AnyArray) -> AnyArray:
        """What the tier adds to the variance of each trait's mean: z'Σz, averaged over the trait's observations."""
        return (self.by_terms(theta) * self._mean_squares).sum((-3, -2))

    def by_terms(self, theta: AnyArray) -> AnyArray:
        """The part of Σ within each trait, as terms × terms × traits on z."""
        loadings = self.loadings(theta)[..., 0, :, :, :]
        linked = (loadings[..., None, :, :] * loadings[..., None, :, :, :]).sum(-1)
        return linked + np.einsum("ia,ja,...at->...ijt", self.basis, self.basis, self.user_unique(theta))

    def standardise(self, values: Floats) -> Floats:
        """z, for other values of the terms."""
        return values @ self._inverse_basis * np.sqrt(self.source_unit)

    def draw(self, theta: Floats, rng: np.random.Generator, scores: Floats | None = None) -> Floats:
        """New effects for every level, as their contribution to the panel: the mean's, and any scale's."""
        grouping, of_source = self.design.grouping, self.of_source(theta)[0]
        scores = grouping.draw(of_source, rng, (self.mode.rank,)) if scores is None else scores
        effects = np.tensordot(scores, self.loadings(theta)[0], axes=(1, 2))
        if self.mode.unique:
            effects += self.basis @ (grouping.draw(of_source, rng, effects.shape[1:]) * self.unique(theta))
        by_row, parts = grouping.at_rows(effects), ("mean", "scale")[: 1 + bool(self.design.n_scale_terms)]
        return np.array([np.einsum("nta,nat->nt", self.z_of(part), by_row) for part in parts])

    @cached_property
    def variance_of(self) -> Codes:
        """For each effect, the first that has the same ψ to estimate; or −1 for none."""
        first = np.arange(self.mode.size).reshape(-1, self.design.n_traits)
        has_unique = (self.unique.weight[0] != 0) & (self.design.known_variance is None)
        if self.design.common:  # each term's over the traits, or else all
            axis = 1 if self.design.n_traits > 1 else 0
            first = np.where(has_unique, first, self.mode.size).min(axis=axis, keepdims=True)
        return np.where(has_unique, first, -1).ravel()

    @property
    def distinct_variances(self) -> Codes:
        return np.unique(self.variance_of[self.variance_of >= 0])

    @cached_property
    def _n_stated(self) -> int:
        design, n_unique = self.design, len(self.distinct_variances)
        if design.pins is not None:
            return int(np.isnan(design.pins).sum()) - free_rotations(design.pins) + n_unique
        n_fixed_turns = self.mode.rank * (self.mode.rank - 1) // 2 * bool(design.quadratic)
        return self.mode.free_parameters() - self.mode.size * self.mode.unique + n_fixed_turns + n_unique

    @cached_property
    def _mean_squares(self) -> Floats:
        observed = self.design.grouping.observed
        return np.einsum("nt,nta,ntb->abt", observed / observed.sum(axis=0), *[self.z_of("mean")] * 2)

    @cached_property
    def _inverse_basis(self) -> Floats:
        return np.linalg.inv(self.basis)


def standardise_terms(design: TierDesign) -> tuple[Floats, Floats]:
    """z and its basis. The mean's terms and the scale's are kept apart."""
    if 0 < (n_mean := len(design.terms) - design.n_scale_terms) < len(design.terms):
        (z, basis), (scale_z, scale_basis) = (
            standardise_terms(
                replace(design, values=design.values[:, :, own], terms=design.terms[own], n_scale_terms=0)
            )
            for own in (slice(n_mean), slice(n_mean, None))
        )
        return np.concatenate([z, scale_z], axis=2), block_diagonal([basis[None], scale_basis[None]])[0]
    size = np.sqrt(np.einsum("nta,nta->a", design.values, design.values) / design.values[:, :, 0].size)
    apart = design.mode == "indep" or len(size) == 1 or design.pins is not None
    basis = np.diag(size) if apart else orthogonalise(design.values)[1]
    lost = np.abs(np.diag(basis)) <= 1e-10 * size[: len(basis)]
    if lost.any() or len(basis) < len(size):
        raise DataError(
            f"The random term '{design.terms[lost.argmax() if lost.any() else -1]}' of '{design.grouping.name}' "
            "is constant, or follows from the terms before it. Take it out."
        )
    return design.values / size if len(size) == 1 else design.values @ np.linalg.inv(basis), basis


def free_rotations(pins: Floats) -> int:
    """How many ways of turning the axes keep every pin, for loadings in general position."""
    rank, pinned = pins.shape[1], ~np.isnan(pins)
    loadings = np.where(pinned, pins, np.random.default_rng(0).standard_normal(pins.shape))
    loadings = loadings / np.maximum(np.linalg.norm(loadings, axis=1, keepdims=True), 1e-300)
    axes = np.eye(rank)
    turns = [
        (np.outer(loadings[:, i], axes[j]) - np.outer(loadings[:, j], axes[i]))[pinned]
        for i, j in combinations(range(rank), 2)
    ]
    return len(turns) - int(np.linalg.matrix_rank(np.array(turns)) if turns and pinned.any() else 0)


def _source_unit(design: TierDesign) -> float:
    """A matrix's mean diagonal. The solvers see the matrix over this, and users a Σ for the matrix as they gave it."""
    relation = design.grouping.relation
    return relation.graph.unit if relation else 1.0


def make_tier(design: TierDesign, z: Floats, basis: Floats, moments: Moments, first: int, in_residual: bool) -> Tier:
    """`first` is the position of its first parameter."""
    size, shape = design.n_effects, (1, len(design.terms), design.n_traits)
    basis, relation = basis * np.sqrt(_source_unit(design)), design.grouping.relation
    mode: Mode = Unstructured(size) if design.mode == "dep" else Latent(size, design.rank, design.unique)
    variance = np.diag(moments.total).reshape(shape)
    index = mode.loading_index
    loadings = Linear(first + index.reshape(*shape, mode.rank), np.repeat(np.sqrt(variance)[..., None], mode.rank, -1))
    free = np.broadcast_to(mode.unique & design.has_unique, shape).ravel()
    start_of_unique = first + index.max(initial=-1) + 1
    unique = Linear(
        np.where(free, start_of_unique + np.cumsum(free) - 1, 0).reshape(shape),
        free.reshape(shape) / np.sqrt(basis.T**2 @ (1 / variance)),
    )
    end, has_source = int(start_of_unique + free.sum()), bool(relation and relation.graph.parameter)
    parameters = slice(first, end + has_source)
    return Tier(
        design,
        mode,
        z,
        basis,
        np.sqrt(variance).ravel(),
        moments.standardised(),
        parameters,
        loadings,
        unique,
        in_residual,
        Linear(np.array([end * has_source]), np.array([float(has_source)])),
    )

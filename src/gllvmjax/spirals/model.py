"""The study in standardised units, and the parameters that the search moves.

Small studies often have their maximum at a limit: no spirals in a group, rates that do not vary, or a truncated
normal whose μ goes to −∞, which is an exponential. Each limit is a stationary point of these parameters, as a
variance of zero is in the mixed models, so the search ends there and profiles pass through it.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from gllvmjax.arrays import AnyArray, Floats
from gllvmjax.errors import DataError
from gllvmjax.limits import require_memory
from gllvmjax.spirals.likelihood import Errors, Person, size_of
from gllvmjax.spirals.lines import Lines
from gllvmjax.spirals.population import Population, draw_positive
from gllvmjax.spirals.study import Study

NARROWEST = 1e-6  # τ over the typical rate, where rates do not vary
_EXPONENTIAL = 1e-3  # so that μ/τ stays above −1,000, where the two distributions are the same to six digits
_STEEPNESS_RANGE = 2.5  # of its logarithm, either way
_NOISELESS = 1e-6


class Layout(NamedTuple):
    n_groups: int
    n_predictors: int
    logistic: bool

    def split(self, vector: AnyArray) -> Population:
        sizes = [1, 1, self.n_groups, 1, 1, 1, 1, self.n_groups, self.n_predictors, *[int(self.logistic)] * 2]
        return Population(*(vector[..., end - size : end] for size, end in zip(sizes, np.cumsum(sizes), strict=True)))

    def join(self, *parts: Any) -> Floats:
        """A part may be one number for all its entries."""
        like = self.split(np.zeros(self.size))
        return np.concatenate([zeros + part for zeros, part in zip(like, parts, strict=True)])

    @property
    def size(self) -> int:
        return 6 + 2 * self.n_groups + self.n_predictors + 2 * self.logistic


class Typical(NamedTuple):
    """Rough values, in standardised units."""

    start: AnyArray
    start_spread: AnyArray
    rise: AnyArray
    fall: AnyArray
    sigma: AnyArray
    middle: AnyArray  # of the times
    span: AnyArray


def unpack(layout: Layout, typical: Typical, theta: AnyArray, xp: Any = np) -> Population:
    own = layout.split(theta)

    def truncated(unit: AnyArray, root: AnyArray, angle: AnyArray) -> tuple[AnyArray, AnyArray]:
        """At either limit of the angle, `rate` is the mean."""
        rate = unit * (root**2 + 1e-9)
        shape = xp.sqrt((xp.sin(angle) ** 2 + NARROWEST**2) / (xp.cos(angle) ** 2 + _EXPONENTIAL))
        tau = rate.mean(axis=-1, keepdims=True) * shape
        return rate - tau**2 / (rate + _EXPONENTIAL * tau), tau

    log_odds = xp.log((xp.sin(own.delta) ** 2 + 1e-30) / (xp.cos(own.delta) ** 2 + 1e-30))
    return Population(
        typical.start + typical.start_spread * own.start_mu,
        typical.start_spread * xp.sqrt(own.start_tau**2 + 1e-100),
        *truncated(typical.rise, own.rise_mu, own.rise_tau),
        *truncated(typical.fall, own.fall_mu, own.fall_tau),
        typical.sigma * xp.exp(own.sigma),
        own.delta if layout.n_predictors else log_odds,
        own.slopes,
        4 / typical.span * xp.exp(_STEEPNESS_RANGE * xp.sin(own.steepness)),
        typical.middle + typical.span * xp.sin(own.midpoint),
    )


@dataclass(frozen=True)
class SpiralModel:
    study: Study
    logistic: bool
    errors: Errors
    reml = False

    def check(self, limit_gb: float) -> None:
        require_memory(
            12.0 * size_of(self.errors, self.people),
            limit_gb,
            f"A series of {self.study.y.shape[1]:,} trials",
            "Average the scores over blocks of trials.",
        )
        if not Lines.through(self.people.y, self.people.time, self.study.seen).sigma > _NOISELESS:
            raise DataError(
                f"Each person's '{self.study.names[0]}' lies exactly on a line, so the likelihood has no maximum."
            )

    @cached_property
    def layout(self) -> Layout:
        return Layout(len(self.study.groups), self.study.predictors.shape[1], self.logistic)

    @cached_property
    def centre(self) -> float:
        return float(self.study.y[self.study.seen].mean())

    @cached_property
    def scale(self) -> float:
        """The SD of the scores within people."""
        return float(np.sqrt(self.study.y.var(axis=1, where=self.study.seen).mean())) or 1.0

    @cached_property
    def duration(self) -> float:
        """The unit of time, and the height of a logistic curve."""
        return float(np.abs(self.study.time).max())

    @cached_property
    def predictor_scales(self) -> Floats:
        return self.study.predictors.std(ddof=0).to_numpy(dtype=float)

    @cached_property
    def people(self) -> Person:
        study = self.study
        cut, n_cuts = np.arange(study.y.shape[1] - 1), study.n_trials[:, None] - 2
        return Person(
            y=(study.y - self.centre) / self.scale,
            time=study.time / self.duration,
            seen=study.seen.astype(float),
            log_cut_prior=np.where(cut > n_cuts, -np.inf, -np.log(n_cuts) * (cut > 0)),
            group=study.group,
            predictors=(study.predictors - study.predictors.mean()).to_numpy(dtype=float) / self.predictor_scales,
        )

    @cached_property
    def lines(self) -> Lines:
        """A logistic curve is taken at the middle of the study, where it is as steep as time."""
        time = self.people.time
        middle = (time.min() + time.max()) / 2
        curve = special.expit(4 * (time - middle) / np.ptp(time)) if self.logistic else time
        return Lines.through(self.people.y, curve, self.study.seen)

    @cached_property
    def typical(self) -> Typical:
        lines, time = self.lines, self.people.time
        rise = max(np.median(np.abs(lines.rise)), lines.sigma / 2)
        fall = max(np.median(lines.fall), lines.sigma) if len(lines.fall) else rise
        spread, middle = max(lines.start.std(), lines.sigma / 2), (time.min() + time.max()) / 2
        return Typical(*map(np.asarray, (lines.start.mean(), spread, rise, fall, lines.sigma, middle, np.ptp(time))))

    def population(self, theta: Floats) -> Population:
        return unpack(self.layout, self.typical, theta)

    def coefficients(self, theta: Floats, beta: Floats) -> Floats:
        """Nothing that is reported is linear in these parameters."""
        return theta[..., :0]

    def start(self, share: float, fall: float, angle: float = 0.45, bend: tuple[float, float] = (0, 0)) -> Floats:
        """With this share of people in spirals, whose fall is this multiple of the typical one."""
        rises = [np.median(self.lines.rise[self.study.group == k]) for k in range(self.layout.n_groups)]
        rise = np.sqrt(np.maximum(np.array(rises) / self.typical.rise, 0.2))
        delta = special.logit(np.clip(share, 0.01, 0.99)) if self.layout.n_predictors else np.arcsin(np.sqrt(share))
        return self.layout.join(0, 0.8, rise, angle, np.sqrt(fall), angle, 0, delta, 0, *bend)

    def snapped(self, theta: Floats, threshold: float) -> Floats:
        """With whatever is nearly at a limit exactly there."""
        zero = self.layout.join(0, 1, 1, 0, 1, 0, 0, 0, 0, 0, 0) > 0
        either = self.layout.join(0, 0, 0, 1, 0, 1, 0, not self.layout.n_predictors, 0, 0, 0) > 0
        limit = either * np.round(theta / (np.pi / 2)) * np.pi / 2
        return np.where((zero | either) & (np.abs(theta - limit) < threshold), limit, theta)

    def simulate(self, population: Population, rng: np.random.Generator) -> Floats:
        """Standardised scores of new people, with these people's groups, predictors and times."""
        people, n = self.people, len(self.people.y)
        start = rng.normal(population.start_mu, population.start_tau, n)
        rise = draw_positive(population.rise_mu[people.group], population.rise_tau, 1 - rng.random(n))
        fall = draw_positive(population.fall_mu, population.fall_tau, 1 - rng.random(n))
        spirals = rng.random(n) < special.expit(population.delta[people.group] + people.predictors @ population.slopes)
        cut = np.where(spirals, rng.integers(self.study.n_trials - 2), -1)
        time = population.curve(people.time, np)
        before = np.minimum(time, time[np.arange(n), cut, None])
        noise = rng.standard_t(self.errors.df, time.shape) if self.errors.df else rng.standard_normal(time.shape)
        return start[:, None] + rise[:, None] * before - fall[:, None] * (time - before) + population.sigma * noise

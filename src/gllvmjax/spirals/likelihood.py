"""A person's likelihood: a sum over their cuts. It is exact under normal errors, and by quadrature under Student's."""

from collections.abc import Callable
from math import lgamma, log, pi, prod
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from gllvmjax.arrays import AnyArray, normal_nodes
from gllvmjax.spirals.conditional import Conditional, condition
from gllvmjax.spirals.population import Population

# Nodes for the start, rise and fall: of a sampler that weights correct, of a fit, and of the check on that.
COARSE, FINE, FINER = (3, 3, 3), (7, 7, 9), (11, 11, 17)
_REWEIGHTINGS = 3
_BATCH = 1_500_000  # numbers in the largest array of the people that are evaluated together


class Errors(NamedTuple):
    df: float | None = None  # None for normal errors
    nodes: tuple[int, int, int] = (1, 1, 1)

    def with_nodes(self, nodes: tuple[int, int, int]) -> "Errors":
        return self if self.df is None else Errors(self.df, nodes)


class Person(NamedTuple):
    """In standardised units; or a stack of people. The first cut is at the last trial, and means no spiral."""

    y: AnyArray
    time: AnyArray
    seen: AnyArray
    log_cut_prior: AnyArray  # given whether they spiral
    group: AnyArray
    predictors: AnyArray


def over_people(function: Callable[[Any], Any], people: Any, size: int) -> Any:
    """`size` is that of the largest array of one person."""
    n_people, most = len(jax.tree.leaves(people)[0]), max(_BATCH // size, 1)
    if n_people <= most:
        return jax.vmap(function)(people)
    # Equal batches compile once. The last is filled up with the first people again.
    n_batches = -(-n_people // most)
    order = np.resize(np.arange(n_people), (n_batches, -(-n_people // n_batches)))
    found = jax.lax.map(jax.vmap(function), jax.tree.map(lambda values: values[order], people))
    return jax.tree.map(lambda values: values.reshape(-1, *values.shape[2:])[:n_people], found)


def size_of(errors: Errors, people: Person) -> int:
    return prod(errors.nodes) * people.y.shape[-1] ** 2


def log_likelihood(errors: Errors, population: Population, person: Person) -> Array:
    return jax.nn.logsumexp(log_prior_of_cuts(population, person) + log_given_cuts(errors, population, person))


def log_prior_of_cuts(population: Population, person: Person) -> Array:
    log_odds = population.delta[person.group] + jnp.sum(person.predictors * population.slopes)
    sign = np.where(np.arange(len(person.log_cut_prior)), 1, -1)
    return person.log_cut_prior + jax.nn.log_sigmoid(sign * log_odds)


def log_given_cuts(errors: Errors, population: Population, person: Person) -> Array:
    own, x = own_design(population, person)
    conditional, log_ratio = approximate(errors, own, x, person)
    found = conditional.log_density - person.seen.sum() * jnp.log(own.sigma)
    if errors.df is None:
        return found - person.seen.sum() * log(2 * pi) / 2
    (for_start, in_start), (for_rise, in_rise), (for_fall, in_fall) = map(normal_nodes, errors.nodes)
    *effects, log_weight = conditional.at(for_start[:, None, None], for_rise[:, None], for_fall)
    log_weight = jax.nn.log_softmax(log_weight + np.log(in_fall)[:, None], axis=0)
    log_weight = log_weight + np.log(np.outer(in_start, in_rise))[..., None, None]
    constant = lgamma((errors.df + 1) / 2) - lgamma(errors.df / 2) - log(errors.df * pi) / 2
    return found + jax.nn.logsumexp(log_weight + log_ratio(*effects), axis=(0, 1, 2)) + person.seen.sum() * constant


def own_design(population: Population, person: Person) -> tuple[Population, Array]:
    """The person's group, and what multiplies their rise and their fall: pairs × cuts × trials."""
    time = population.curve(person.time, jnp)
    before = jnp.minimum(time, jnp.concatenate([time[-1:], time[:-2]])[:, None])
    return population._replace(rise_mu=population.rise_mu[person.group][None]), jnp.stack([before, before - time])


def approximate(errors: Errors, own: Population, x: Array, person: Person) -> tuple[Conditional, Callable[..., Any]]:
    """Normal errors that stand in for the real ones, and the log ratio of the two at a start, rise and fall."""
    if errors.df is None:
        return condition(own, x, person.y, person.seen), lambda *effects: 0.0
    df, noise = errors.df, own.sigma**2

    def fit(start: Array, rise: Array, fall: Array) -> Array:
        return start[..., None] + (rise[..., None] * x[0] + fall[..., None] * x[1])

    def reweighted(weight: Array, _: None) -> tuple[Array, Array]:
        found = condition(own, x, person.y, weight)
        residual = person.y - fit(*found.expected())
        return person.seen * (df + 1) / (df + (residual**2 + found.variance_of_fit(x)) / noise), residual

    weight, residuals = jax.lax.scan(reweighted, person.seen + 0 * x[0], length=_REWEIGHTINGS)
    # Those weights overstate the information. Lower them, and move the scores so that they pull as before.
    share = df / (df + 2)
    weight, y = share * weight, person.y + residuals[-1] * (1 / share - 1)

    def log_ratio(*effects: Array) -> Array:
        fitted = fit(*effects)
        student = (df + 1) * person.seen * jnp.log(1 + (person.y - fitted) ** 2 / (df * noise))
        return jnp.sum(weight * (y - fitted) ** 2 / noise - student, axis=-1) / 2

    return condition(own, x, y, weight), log_ratio

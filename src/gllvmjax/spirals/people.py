"""What each person's scores say of their cut and their curve, at one population or averaged over many."""

from collections.abc import Sequence
from functools import cached_property

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import special

from gllvmjax.arrays import Codes, Floats
from gllvmjax.compilation.programs import call
from gllvmjax.progress import with_progress
from gllvmjax.spirals.likelihood import (
    Errors,
    Person,
    approximate,
    log_given_cuts,
    log_prior_of_cuts,
    over_people,
    own_design,
    size_of,
)
from gllvmjax.spirals.model import SpiralModel
from gllvmjax.spirals.population import Population

_NODES = 128  # for each cut, in a round
_ROUNDS = (32, 200)  # the fewest and the most. Each takes one population
_KEPT = 4000  # curves of each person, for the band
_HELD = 2e7  # numbers in those curves at once


def log_joint(errors: Errors, population: Population, people: Person) -> Floats:
    """Of each person's scores and cut: people × cuts."""
    return call(_log_joint, errors, population, people)


def _log_joint(errors: Errors, population: Population, people: Person) -> Array:
    def own(person: Person) -> Array:
        return log_prior_of_cuts(population, person) + log_given_cuts(errors, population, person)

    return over_people(own, people, size_of(errors, people))


class People:
    def __init__(self, model: SpiralModel, populations: Sequence[Population], progress: bool) -> None:
        self._model, self.populations, self._progress = model, populations, progress

    @cached_property
    def log_joints(self) -> Floats:
        """Populations × people × cuts."""
        populations = with_progress(self.populations, "Cuts", self._progress)
        return np.array([log_joint(self._model.errors, own, self._model.people) for own in populations])

    @cached_property
    def cuts(self) -> tuple[Floats, Floats]:
        """The probability of each cut, of which the first is no spiral; and of the others, given a spiral."""
        total = special.logsumexp(special.log_softmax(self.log_joints, axis=2), axis=0)
        return special.softmax(total, axis=1), special.softmax(total[:, 1:], axis=1)

    def curves(self, who: Codes, conf: float) -> Floats:
        """The mean and the limits of these people's curves: 3 × people × trials, in the user's units."""
        n_parts = min(int(np.ceil(len(who) * self._model.people.y.shape[1] * _KEPT / _HELD)), len(who))
        found = np.concatenate([self._curves(part, conf) for part in np.array_split(who, n_parts)], axis=1)
        return self._model.centre + self._model.scale * found

    def _curves(self, who: Codes, conf: float) -> Floats:
        """By importance sampling within each cut, from quasi-random nodes."""
        from scipy.stats import qmc  # slow to import, and a fit does not need it

        people, rng = Person(*(values[who] for values in self._model.people)), np.random.default_rng(0)
        n_rounds, sobol = int(np.clip(len(self.populations), *_ROUNDS)), qmc.Sobol(3, seed=0)
        mean, kept, rows = np.zeros(people.y.shape), [], np.arange(len(who))[:, None]
        chosen = [number * len(self.populations) // n_rounds for number in range(n_rounds)]
        for k in with_progress(chosen, "Curves", self._progress):
            arguments = self.populations[k], people, special.ndtri(sobol.random(_NODES).T)
            effects, weight, x = call(_draw, self._model.errors, *arguments)
            weight = weight * special.softmax(self.log_joints[k, who], axis=1)[:, None]
            mean += np.einsum("pec,pect->pt", np.einsum("pnc,penc->pec", weight, effects), x) / n_rounds
            cumulative = np.cumsum(weight.mT.reshape(len(who), -1), axis=1)
            marks = (np.arange(_KEPT // n_rounds) + rng.random()) / (_KEPT // n_rounds)
            cut, node = np.divmod([np.searchsorted(own, marks * own[-1]) for own in cumulative], _NODES)
            kept.append(np.einsum("pke,pket->pkt", effects[rows, :, node, cut], x[rows, :, cut]))
        limits = np.quantile(np.concatenate(kept, axis=1), [(1 - conf) / 2, (1 + conf) / 2], axis=1)
        return np.concatenate([mean[None], limits])


def _draw(errors: Errors, population: Population, people: Person, nodes: Array) -> tuple[Array, Array, Array]:
    """The start, rise and fall at each node and cut; their weights within the cut; and what they multiply."""

    def draw(person: Person) -> tuple[Array, Array, Array]:
        own, x = own_design(population, person)
        conditional, log_ratio = approximate(errors, own, x, person)
        *effects, log_weight = conditional.at(*nodes)
        weight = jax.nn.softmax(log_weight + log_ratio(*effects), axis=0)
        return jnp.stack(effects), weight, jnp.concatenate([jnp.ones_like(x[:1]), x])

    return over_people(draw, people, _NODES * people.y.shape[1] ** 2)

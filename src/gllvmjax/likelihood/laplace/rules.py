"""Which of a model's effects quadrature can reach, and with how many nodes."""

from collections.abc import Iterator

import jax
import numpy as np

from gllvmjax.arrays import Floats
from gllvmjax.likelihood.laplace.plan import Plan
from gllvmjax.likelihood.laplace.quadrature import CELLS, Layer, Pair, Rule
from gllvmjax.model.laplace import link_scale

MOST_NODES = {1: 25, 2: 19, 3: 9, 4: 6, 5: 4, 6: 4}  # a dimension, by the number of dimensions
_FEWEST_NODES = {1: 11, 2: 9, 3: 6, 4: 5}

PROPAGATION = Rule((), exact=False)


def choose_rule(plan: Plan, theta: Floats, most_nodes: float = np.inf) -> Rule | None:
    """From the finest effects up, the most complete pairs of layers that have no more nodes than this."""
    arrangement = plan.arrangement
    if plan.model.members > 1 or arrangement.is_sparse:
        return None
    ends = np.cumsum([0, *arrangement.ranks]).tolist()
    left = [Layer(k, tuple(range(ends[k], ends[k + 1]))) for k in range(len(ends) - 1)]
    if arrangement.is_folded:
        left[:1] = [Layer(0, tuple(own.tolist())) for own in arrangement.own_effects(0, with_slopes=False)]
    left, pairs = [Layer(CELLS, ())] * arrangement.has_unique + left, []
    while left:
        reachable = (pair for pair in _pairings(plan, *left[:2]) if pair.dimensions in MOST_NODES)
        sized = (coarser for pair in reachable for coarser in _ever_coarser(_with_nodes(pair, plan, theta)))
        pair = next((pair for pair in sized if pair.n_nodes <= most_nodes), None)
        pairs += [pair] if pair else []
        left = [layer for layer in left[1:] if not (pair and pair.outer and pair.outer.stage == layer.stage)]
    if not pairs:
        return None
    held = [layer for layer in pairs[0] if layer]
    complete = sum(len(layer.columns) or 1 for layer in held) == ends[-1] + arrangement.has_unique
    return Rule(tuple(pairs), exact=complete and not arrangement.border)


def can_propagate(plan: Plan) -> bool:
    """It is for related rows. A density that is not log-concave may have no proper quadratic."""
    groupings = [tier.design.grouping for tier in plan.model.tiers]
    log_concave = all(family.is_log_concave for family in plan.model.design.families)
    return log_concave and plan.model.members == 1 and any(own.relation and not own.of_traits for own in groupings)


def _ever_coarser(pair: Pair) -> Iterator[Pair]:
    """A coarse grid is still far better than none."""
    yield pair
    for most in range(MOST_NODES[pair.dimensions] - 1, _FEWEST_NODES.get(pair.dimensions, 4) - 1, -1):
        yield Pair(*(layer and layer._replace(nodes=min(layer.nodes, most)) for layer in pair))


def _pairings(plan: Plan, finest: Layer, above: Layer | None = None) -> Iterator[Pair]:
    if len(finest.columns) <= 1:
        yield from [Pair(finest, above)] if above else []
        yield Pair(None, finest) if finest.columns else Pair(finest, None)
    elif sets := [own for own in plan.arrangement.own_effects(finest.stage, False) if own[0] in finest.columns]:
        own = tuple(sets[0].tolist())
        if others := tuple(column for column in finest.columns if column not in own):
            yield Pair(finest._replace(columns=own), finest._replace(columns=others))
        yield Pair(finest._replace(columns=own), None)
    else:
        yield Pair(None, finest)


def _with_nodes(pair: Pair, plan: Plan, theta: Floats) -> Pair:
    """Wider effects get more."""
    factors = jax.tree.map(lambda entries: entries(theta), plan.entries.factors)
    scale = (link_scale(plan.model) * plan.model.unit)[plan.order]

    def sized(layer: Layer) -> Layer:
        variance = np.sum(factors.chain[:, :, layer.columns] ** 2, axis=(0, 2)) if layer.columns else factors.unique**2
        wanted = 2 * int(np.ceil(1.5 + 2 * np.max(np.sqrt(variance) / scale))) + 1
        return layer._replace(nodes=min(wanted, MOST_NODES[pair.dimensions]) if pair.dimensions > 1 else MOST_NODES[1])

    return Pair(*(layer and sized(layer) for layer in pair))

"""The responses, trials and weights of rows to predict."""

import numpy as np

from gllvmjax.arrays import Flags, Floats
from gllvmjax.design.design import Design
from gllvmjax.design.new_response import as_response_numbers
from gllvmjax.design.outcomes import count_successes, with_trials
from gllvmjax.design.panel import Panel
from gllvmjax.design.response import read_values
from gllvmjax.errors import DataError, listing
from gllvmjax.families.base import Family
from gllvmjax.families.counts import is_count
from gllvmjax.formula.evaluate import Evaluator
from gllvmjax.formula.syntax import Call, Node, names_used
from gllvmjax.formula.values import level_label


def read_outcomes(
    design: Design, evaluator: Evaluator, panel: Panel, given: Flags, weights: Floats, trials: Floats | None
) -> tuple[Floats, Floats, Floats]:
    """The responses that are given, every cell's trials, and its weight. The arguments are by record."""
    responses, weights = design.source.responses, panel.arrange_cells(weights[panel.records])
    shape = (len(weights), len(design.traits))
    y, size, read = np.full(shape, np.nan), np.ones(shape), {}
    for t, family in enumerate(design.families):
        counted = family.has_trials and len(design.size) > 1 and (design.size[:, t] != 1).any()
        if not (given[t] or counted):
            continue
        node = responses[t if len(responses) > 1 else 0]
        if (node, given[t]) not in read:
            found = _response(design, evaluator, node, family, given[t])
            read[node, given[t]] = [panel.arrange_response(part[panel.records, None]) for part in found]
        values, counts = (part[:, min(t, part.shape[1] - 1)] for part in read[node, given[t]])
        if counted:
            size[:, t] = weights[:, min(t, weights.shape[1] - 1)] if design.shares[t] else counts
        if given[t]:
            is_share = design.shares[t]
            y[:, t] = (
                count_successes(values, size[:, t]) if is_share else with_trials(family, values, size[:, t], None)[0]
            )
            _refuse_impossible(design, t, y[:, t], size[:, t])
    if trials is not None:
        if not (is_count(trials) & (trials > 0)).all():
            raise DataError("trials must be whole numbers of at least one.")
        has_trials = [family.has_trials for family in design.families]
        size = np.where(has_trials & np.isnan(y), panel.arrange_cells(trials[panel.records]), size)
    return y, size, np.where(design.shares, 1, np.nan_to_num(weights, nan=1.0))


def _response(design: Design, evaluator: Evaluator, node: Node, family: Family, given: bool) -> tuple[Floats, Floats]:
    table, source = evaluator.table, design.source
    nothing = np.full(len(table), np.nan)
    if node.label in table:
        table = table.assign(**{node.label: as_response_numbers(design, node.label, table[node.label])})
    elif not given and isinstance(node, Call) and node.function == "cbind":
        # In cbind(s, n - s) the trials do not depend on s.
        successes, others = node.args[0].label, names_used(node.args[1:])
        table = table.assign(**{successes: 0.0}) if successes in others else table
    needed = set(names_used([node])) & {*map(str, source.table.columns), *source.context}
    if not given and not needed <= {*table.columns, *evaluator.context}:
        return nothing, nothing
    values, trials = read_values(node, Evaluator(table, evaluator.context, source.memories), [family])
    return values, nothing if trials is None else trials


def _refuse_impossible(design: Design, t: int, y: Floats, size: Floats) -> None:
    family = design.families[t]
    categories = getattr(family, "categories", None)
    impossible = ~np.isnan(y) & ~(np.isin(y, categories) if categories else family.is_possible(y, size))
    if impossible.any():
        needs = f"one of {listing(map(level_label, categories))}" if categories else family.expects
        raise DataError(
            f"The new '{design.traits[t]}' has {listing(f'{value:g}' for value in y[impossible])}. It needs {needs}."
        )

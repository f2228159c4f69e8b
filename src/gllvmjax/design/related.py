"""Give a grouping its source: the object or columns that the term names, matched to the levels."""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from gllvmjax.arrays import Floats, first_rows
from gllvmjax.design.design import META, RESIDUAL, Grouping, Note
from gllvmjax.design.panel import Panel
from gllvmjax.design.records import Records
from gllvmjax.errors import DataError, FormulaError, listing
from gllvmjax.formula.sources import SourceTerm
from gllvmjax.formula.syntax import Node
from gllvmjax.formula.tiers import TierTerm
from gllvmjax.formula.values import name_rows
from gllvmjax.sources.matrix import Blended, Inverse, Matrix, Sampling
from gllvmjax.sources.pedigree import Pedigree
from gllvmjax.sources.relation import Relater, Relation, as_text
from gllvmjax.sources.space import Space
from gllvmjax.sources.time import Time
from gllvmjax.sources.tree import Tree


def name_levels(tiers: Sequence[TierTerm]) -> list[str]:
    """A source's level has the source's name, and any other its grouping's. Clashes are told apart."""

    def identity(tier: TierTerm) -> Hashable:
        has_rival = any(
            other.rank and other.grouping == tier.grouping and not (other.lv or other.source) for other in tiers
        )
        role = "constrained" if tier.constrained else "concurrent" if tier.lv and has_rival else None
        return tier.grouping, tier.source, role

    identities = list(map(identity, tiers))
    distinct: dict[Any, TierTerm] = dict(zip(identities, tiers, strict=True))
    names = {own: own[2] or (own[1].name if own[1] else own[0].label) for own in distinct}
    sourced = Counter(name for own, name in names.items() if own[1])
    for number, (own, tier) in enumerate(distinct.items(), 1):
        if tier.source and sourced[tier.source.name] > 1:
            on_this = [other for other in distinct if other[1] and other[0] == own[0] and other[1].name == own[1].name]
            names[own] += f" ({tier.grouping.label if len(on_this) == 1 else f'term {number}'})"
        elif not tier.source and sourced[names[own]] == 1:
            names[own] += " (unrelated)"
        if names[own] == RESIDUAL:
            raise FormulaError(f"'{RESIDUAL}' names the residual level. Rename this.", tier.span)
    return [names[own] for own in identities]


def named_grouping(
    name: str, tier: TierTerm, plain: Grouping, records: Records, panel: Panel, limit_gb: float
) -> Grouping:
    if (source := tier.source) is None:
        return plain if name == plain.name else replace(plain, name=name, plain=plain)
    if plain.of_traits and source.variables:
        raise FormulaError("The traits can be related by a tree or a matrix, but have no places or times.", tier.span)
    variables = () if source.kind == META else source.variables
    first = first_rows(plain.codes)
    numbers = [_by_level(node, plain, records, panel) for node in variables]
    keys = level_keys(source.kind, plain.variables, [part[first] for part in plain.parts], variables, numbers)
    relater = _relater(source, tier, keys, plain, records, limit_gb)
    if source.rho != 1 or plain.of_traits:  # the traits' effects are solved densely, so inner nodes would only cost
        relater = Blended(relater, source.rho, limit_gb)
    return replace(
        plain,
        name=name,
        plain=plain,
        relation=Relation(source.kind, relater, keys, source.key),
        key_variables=variables,
    )


def level_keys(
    kind: str,
    grouped_by: Sequence[Node],
    parts: Sequence[pd.Index],
    variables: Sequence[Node],
    numbers: Sequence[Floats],
) -> pd.DataFrame:
    """What a source knows a level by. `parts` are the values of `grouped_by`, and `numbers` of `variables`."""
    if kind == "spatial":
        return pd.DataFrame(dict(enumerate(numbers)))
    if kind == "temporal":
        series = [part for node, part in zip(grouped_by, parts, strict=True) if node not in variables]
        return pd.DataFrame({"series": _joined(series) if series else "", "time": numbers[0]})
    return pd.DataFrame({"label": _joined(parts)})


def note_twins(groupings: Iterable[Grouping]) -> Iterator[Note]:
    for grouping in groupings:
        if grouping.relation and isinstance(grouping.relation.relater.unblended, Tree):
            node = grouping.relation.unblended.node
            shared = np.bincount(node)[node] > 1
            twins = pd.Series(grouping.labels[shared]).map("'{}'".format).groupby(node[shared]).agg(" = ".join)
            if len(twins):
                yield Note(
                    f"indistinguishable_{grouping.name}",
                    int(shared.sum()),
                    f"No branch of the tree lies between {listing(list(twins))}, so they share their effects.",
                    "If they are distinct, give their branches a length.",
                )


def _joined(parts: Sequence[pd.Index]) -> pd.Index:
    first, *others = map(as_text, parts)
    return first.str.cat([part.to_numpy() for part in others], sep=":") if others else first


def _numbers(node: Node, records: Records) -> Floats:
    values = records.covariates[node]
    if isinstance(values, pd.Categorical) or values.shape[1] != 1 or node in records.source.attributes:
        raise DataError(f"'{node.label}' must be one number for each row. For dates, use pandas.to_datetime.")
    return values[:, 0]


def _by_level(node: Node, plain: Grouping, records: Records, panel: Panel) -> Floats:
    values = _numbers(node, records)
    level = panel.at_records(plain.codes)
    own = values[first_rows(level)]
    if (moved := own[level] != values).any():
        raise DataError(
            f"'{node.label}' differs within a level of '{plain.name}', in {name_rows(records.labels, moved)}. "
            "Each level has one place: correct these, or group by the place, as in x:y."
        )
    return own


def _relater(
    source: SourceTerm, tier: TierTerm, keys: pd.DataFrame, plain: Grouping, records: Records, limit_gb: float
) -> Relater:
    if source.kind == "spatial":
        return Space(keys, source.nu, source.neighbours, source.knots, source.lonlat, limit_gb)
    if source.kind == "temporal":
        return Time(keys, source.structure, source.variables[0].label)
    if source.kind == META:
        return Sampling(_sampling_covariance(source, tier, records), limit_gb)
    given = _from_context(source, tier, records.source.context)
    if source.option == "pedigree":
        return Pedigree(given, limit_gb)
    if source.option == "tree":
        if not isinstance(given, str):
            raise DataError(f"'{source.key}' must be a tree as Newick text. For a covariance matrix, write vcv =.")
        return Tree(given, keys["label"] if source.prune else None)
    name, has_unit = f"'{source.key}'", source.kind != "animal"
    if source.option == "Ainv":
        return Inverse(given, name, plain.labels, has_unit, limit_gb)
    matrix = Matrix(given, name, plain.labels, has_unit, limit_gb)
    if source.prune and has_unit:
        matrix.prune_to_levels(keys["label"], is_tree=source.kind == "phylo")
    return matrix


def _from_context(source: SourceTerm, tier: TierTerm, context: Mapping[str, Any]) -> Any:
    if source.key not in context:
        raise FormulaError(
            f"This needs its {source.option}. Pass context={{'{source.key}': ...}}, or on the command line "
            f"--context {source.key}=FILE.",
            tier.span,
        )
    return context[source.key]


def _sampling_covariance(source: SourceTerm, tier: TierTerm, records: Records) -> Any:
    """Over the records."""
    response, n_rows = records.response, len(records.index)
    if response.values.shape[1] > 1 or records.weights is not None or any(not f.is_gaussian for f in response.families):
        raise FormulaError(
            "meta_V is for Gaussian effect sizes in long form, one to a row, with no weights.", tier.span
        )
    if source.variables:
        variances = _numbers(source.variables[0], records)
    else:
        given = _from_context(source, tier, records.source.context)
        if (
            isinstance(given, pd.Series | pd.DataFrame)
            and given.index.is_unique
            and records.index.isin(given.index).all()
        ):
            if (
                isinstance(given.index, pd.RangeIndex)
                and len(given) == n_rows
                and not given.index.equals(records.index)
            ):
                raise DataError(
                    f"'{source.key}' has no labels, and the data's rows have been reordered. Give it the data's "
                    "index, or pass an array in the rows' present order."
                )
            given = (
                given.loc[records.index]
                if given.ndim == 1
                else given.iloc[(k := given.index.get_indexer(records.index)), k]
            )
        try:
            matrix = sparse.csr_array(given) if sparse.issparse(given) else np.squeeze(np.asarray(given, dtype=float))
        except (ValueError, TypeError) as error:
            raise DataError(f"'{source.key}' must be a vector or a matrix of numbers: {error}.") from error
        if matrix.shape not in ((n_rows,), (n_rows, n_rows)):
            raise DataError(
                f"'{source.key}' needs a row and a column for each of the data's {n_rows:,} rows, not {matrix.shape}."
            )
        if matrix.ndim == 2:
            return matrix[records.positions][:, records.positions]
        variances = matrix[records.positions]
    if (impossible := ~(variances > 0)).any():
        raise DataError(f"A sampling variance is above zero, unlike that of {name_rows(records.labels, impossible)}.")
    return sparse.diags_array(variances)

"""Rows to predict, coded as the training data were."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from gllvmjax.arrays import Codes, Flags, Floats, combine_codes, first_rows
from gllvmjax.design.coding import base_values
from gllvmjax.design.design import META, Design, Grouping, TierDesign, for_owners
from gllvmjax.design.panel import Panel, pack_long
from gllvmjax.design.records import column_node, missing_rows, read_labels, read_offsets, read_weights
from gllvmjax.design.related import level_keys
from gllvmjax.design.rows import Rows
from gllvmjax.errors import DataError, listing
from gllvmjax.formula.evaluate import Evaluator
from gllvmjax.formula.syntax import Node, names_used
from gllvmjax.formula.values import Basis, as_factor, as_numbers, level_label, name_rows
from gllvmjax.frames import align_columns, align_rows, as_table, convert_to_pandas
from gllvmjax.prediction.matching import find_levels, find_training_rows, match_dtypes, number_labels
from gllvmjax.prediction.new_outcomes import read_outcomes
from gllvmjax.sources.relation import Relation


class NewData:
    """With no table, or the same one, the rows are the training data's own, with those that had no response."""

    def __init__(
        self, design: Design, data: Any, context: Mapping[str, Any] | None = None, aligned: bool = False
    ) -> None:
        """`aligned`: the table is the training data, with some values changed."""
        self._design, source = design, design.source
        table = source.table if data is None else as_table(data)
        if isinstance(data, np.ndarray):  # as gllvm names them
            table = table.rename(columns=lambda k: f"x{k + 1}")
        if data is not None and table.index.name not in (None, *table.columns):
            table = table.assign(**{str(table.index.name): table.index})
        self.is_own = data is None or (
            table.columns.is_unique and source.table.equals(table.reindex(columns=source.table.columns))
        )
        own = self.is_own or aligned
        training, responses = source.table.rename(columns=str), names_used(source.responses)
        table = (
            table.rename(columns=str) if self.is_own else match_dtypes(table.rename(columns=str), training, responses)
        )
        self._again = np.arange(len(table)) if own else find_training_rows(table, training, responses)
        # A vector with a value for each training row says nothing of other rows.
        kept = {name: value for name, value in source.context.items() if self.is_own or not self._is_by_row(value)}
        self._later = {name: value for name, value in (context or {}).items() if value is not source.context.get(name)}
        self._evaluator = Evaluator(table, kept | dict(context or {}), source.memories, training)
        self._index = table.index

    def rows(
        self,
        tiers: Sequence[TierDesign],
        *,
        known_levels: bool,
        given: Flags,
        with_noise: bool = False,
        offset: Any = None,
        trials: Any = None,
        weights: Any = None,
    ) -> Rows:
        """Without `known_levels` every level is new. Only the traits that are `given` count as observed."""
        design, usable = self._design, np.ones(len(self._index), dtype=bool)
        trait = self._traits()
        if trait is not None:
            usable &= trait >= 0
        source, groupings = design.source, dict.fromkeys(tier.grouping for tier in (*tiers, design.coupling) if tier)
        needed = {
            *source.formula.term_variables,
            *(node for own in groupings for node in own.key_variables * known_levels),
        }
        covariates = {
            node: self._covariate(node, levels, usable) for node, levels in source.levels.items() if node in needed
        }
        offset = self._offset(offset)
        if (
            not known_levels
            and any(own.of_traits for own in groupings)
            and any(own.relation and not own.of_traits for own in groupings)
        ):
            raise ValueError("With both related rows and the traits as a grouping, the levels cannot be averaged over.")
        related = {
            grouping: self._related_levels(grouping, covariates, usable)
            for grouping in groupings
            if known_levels and grouping.relation and not grouping.of_traits and grouping.kind != META
        }
        codes = {
            grouping: related[grouping][1] if grouping in related else self._levels(grouping, known_levels, usable)
            for grouping in groupings
            if not grouping.of_traits and grouping.kind != META
        }
        usable &= ~np.isnan(offset).any(axis=1)

        twins = self._training_rows()
        for grouping, levels in codes.items():
            if grouping.n_levels == len(grouping.codes) and not grouping.relation:
                twins = np.maximum(
                    twins, np.append(first_rows(grouping.codes), -1)[np.minimum(levels, grouping.n_levels)]
                )
            if given.any() and trait is not None and not (self._has(grouping.variables) or (twins >= 0).all()):
                raise DataError(
                    f"In long form, given= needs the rows' '{grouping.name}', to tell which belong together."
                )

        records = np.flatnonzero(usable)
        covariates = {node: values[records] for node, values in covariates.items()}
        panel = Panel(self._index, records, design.traits, design.panel.response_name)
        if trait is not None and len(records):
            named = [codes[grouping][records] for grouping in codes if grouping.variables]
            panel = replace(
                panel, row=pack_long(trait[records], [*named, twins[records] + 1], []), trait=trait[records]
            )
        elif not len(records):
            raise DataError("No row can be predicted: each lacks a covariate or an offset, or has no fitted trait.")

        def values(tier: TierDesign) -> Floats:
            bases, owners = zip(*tier.recipe, strict=True)
            found = for_owners(
                base_values(bases, covariates, source.attributes, panel), np.array(owners), len(design.traits)
            )
            return found * (tier.grouping.kind != META)  # what is predicted is the true effect, with no sampling error

        def levels_at_rows(grouping: Grouping) -> Codes:
            if grouping.of_traits:  # there are no new traits to average over
                return grouping.codes
            return codes.get(grouping, np.zeros(len(usable), dtype=int))[records][panel.first_records]

        def relation(grouping: Grouping) -> Relation | None:
            return related[grouping][0] if grouping in related else None if grouping in codes else grouping.relation

        weights = self._weights(weights, with_noise or given.any())
        trials = None if trials is None else self._by_record(trials, "trials")
        y, size, weights = read_outcomes(design, self._evaluator, panel, given, weights, trials)
        return Rows(
            panel,
            design.parts.map(lambda part: base_values(part.bases, covariates, source.attributes, panel)),
            panel.arrange_cells(offset[records]),
            tuple(map(values, tiers)),
            tuple(levels_at_rows(tier.grouping) for tier in tiers),
            np.nan_to_num(y),
            ~np.isnan(y),
            size,
            weights,
            twins[records][panel.first_records],
            tuple(relation(tier.grouping) for tier in tiers),
        )

    def _training_rows(self) -> Codes:
        """The panel row that each record is again, or −1."""
        panel = self._design.panel
        row = np.full(len(panel.index) + 1, -1)
        row[panel.records] = np.arange(len(panel.records)) if panel.row is None else panel.row
        return row[self._again]

    def _is_by_row(self, value: Any) -> bool:
        return not callable(value) and np.shape(value)[:1] == (len(self._design.source.table),)

    def _has(self, nodes: Sequence[Node]) -> bool:
        evaluator, source = self._evaluator, self._design.source
        needed = {*map(str, source.table.columns), *source.context}
        names = set(names_used(nodes)) & needed
        return names <= {*evaluator.table.columns, *evaluator.context}

    def _traits(self) -> Codes | None:
        """In long form. A trait that was left out of the fit is not predicted."""
        design, column = self._design, self._design.source.trait_column
        if column is None:
            return None
        labels = read_labels(column_node(column), self._evaluator)
        seen = design.source.table.rename(columns=str)[column].dropna().unique()
        self._match(labels, pd.Index(seen), column, np.ones(len(labels), dtype=bool))
        return find_levels(labels, pd.Index(design.traits), column)

    def _covariate(self, node: Node, levels: pd.Index | None, usable: Flags) -> Floats | pd.Categorical:
        """Rows where it is missing are struck from `usable`."""
        value = self._evaluator.variable(node)
        if levels is None and not isinstance(value, Basis):
            value = as_numbers(value, node.label, self._index)
        usable &= ~missing_rows(node, value, self._evaluator, usable & (not self.is_own))
        if levels is None:
            columns = value.columns if isinstance(value, Basis) else value[:, None]
            usable &= np.isfinite(columns).all(axis=1)
            return columns
        codes = self._match(pd.Index(as_factor(value)), levels, node.label, usable & (not self.is_own))
        usable &= codes >= 0
        return pd.Categorical.from_codes(codes, levels)

    def _match(self, labels: pd.Index, levels: pd.Index, name: str, wanted: Flags) -> Codes:
        codes = find_levels(labels, levels, name)
        if (unseen := (codes < 0) & ~labels.isna() & wanted).any():
            raise DataError(
                f"'{name}' is {listing(repr(level_label(label)) for label in labels[unseen].unique())} in "
                f"{name_rows(self._index, unseen)}, which the fit has not seen. Its levels are "
                f"{listing(repr(level_label(level)) for level in levels)}."
            )
        return codes

    def _offset(self, given: Any) -> Floats:
        source = self._design.source
        if given is not None:
            return self._by_record(given, "offset")
        if not self._has(source.formula.offsets):
            terms = listing(call.label for call in source.formula.offsets)
            raise DataError(f"The model has {terms}, which the new rows lack. Add its columns, or pass offset=.")
        offsets = read_offsets(source.formula, self._evaluator, source.response_names)
        total = sum((value.columns for _, value in offsets), np.zeros((len(self._index), 1)))
        if not self.is_own and (endless := np.isinf(total).any(axis=1)).any():
            raise DataError(f"The offset is infinite in {name_rows(self._index, endless)}.")
        total = np.where(np.isinf(total), np.nan, total)
        return total if source.fitted is None or total.shape[1] == 1 else total[:, source.fitted]

    def _by_record(self, given: Any, name: str) -> Floats:
        source = self._design.source
        given, traits = convert_to_pandas(given, self._index), self._design.traits
        if isinstance(given, pd.Series) and source.formula.wide and set(traits) <= set(given.index):
            given = given.to_frame().T.reset_index(drop=True)  # one value for each trait
        else:
            given = align_rows(given, self._index, name)
        try:
            values = np.asarray(align_columns(given, traits, name) if source.formula.wide else given, dtype=float)
        except (ValueError, TypeError) as error:
            raise DataError(f"{name} must hold only numbers: {error}.") from error
        values = values.reshape(-1, 1) if values.ndim < 2 else values
        if source.fitted is not None and values.shape[1] == len(source.fitted):
            values = values[:, source.fitted]
        if len(values) not in (1, len(self._index)) or values.shape[1] not in (1, len(source.responses)):
            raise DataError(
                f"{name} needs one number, one for each of the {len(self._index):,} rows, or rows by traits."
            )
        return values * np.ones((len(self._index), 1))

    def _levels(self, grouping: Grouping, known: bool, usable: Flags) -> Codes:
        """A row with no label is a level of its own."""
        alone = np.arange(len(self._index))
        if not grouping.variables or not self._has(grouping.variables):
            if known and grouping.variables and not grouping.unreplicated.all():
                raise DataError(
                    f"The new rows do not say their '{grouping.name}'. Add that, with a new label for a new level, "
                    "or use effects='marginal' to average over the levels."
                )
            again = self._training_rows()
            return np.where((again >= 0) & known, grouping.codes[again], grouping.n_levels + alone)
        parts = [read_labels(node, self._evaluator) for node in grouping.variables]
        first, missing = first_rows(grouping.codes), np.any([part.isna() for part in parts], axis=0)
        usable &= ~(missing & self.is_own)
        joined = [
            number_labels(old[first], new, node.label)
            for old, new, node in zip(grouping.parts, parts, grouping.variables, strict=True)
        ]
        codes = combine_codes(*joined, np.append(0 * first, missing * (alone + 1)))[len(first) :]
        return codes if known else grouping.n_levels + codes

    def _related_levels(
        self, grouping: Grouping, covariates: Mapping[Node, Any], usable: Flags
    ) -> tuple[Relation, Codes]:
        """A new level is related to the known ones as the source says. A place needs no label."""
        assert grouping.relation is not None
        kind, parts = grouping.relation.kind, []
        if kind != "spatial":
            if not self._has(grouping.variables):
                raise DataError(
                    f"The new rows do not say their '{grouping.written}'. Add that, or use "
                    "effects='marginal' to average over the levels."
                )
            own = [read_labels(node, self._evaluator) for node in grouping.variables] or [self._index.to_flat_index()]
            usable &= ~np.any([part.isna() for part in own], axis=0)
            parts = [part[usable] for part in own]
        numbers = [covariates[node][usable, 0] for node in grouping.key_variables]
        keys = level_keys(kind, grouping.variables, parts, grouping.key_variables, numbers)
        relation, found = grouping.relation.extended(keys, self._later)
        codes = np.zeros(len(usable), dtype=int)
        codes[usable] = found
        return relation, codes

    def _weights(self, given: Any, needed: bool) -> Floats:
        """Missing where they are not known."""
        stated, weights = self._design.source.options["weights"], np.full((len(self._index), 1), np.nan)
        if given is not None:
            weights = self._by_record(given, "weights")
            if not (weights > 0).all():
                raise DataError("weights must be above zero.")
        elif isinstance(stated, str) and self._has([column_node(stated)]):
            weights = read_weights(stated, self._evaluator)
        elif stated is not None:
            source = Evaluator(self._design.source.table.rename(columns=str), {})
            weights = np.append(read_weights(stated, source), np.nan)[self._again, None]
            if needed and self._design.gaussian.all() and (self._again < 0).any():
                raise DataError("The fit has weights, which set the new rows' residual variance too. Pass weights=.")
        return np.where(weights > 0, weights, np.nan)


def trait_flags(design: Design, given: bool | Hashable | Sequence[Hashable]) -> Flags:
    """True for all traits, or a trait, or a list of them."""
    if given is None or isinstance(given, bool):
        return np.full(len(design.traits), bool(given))
    names = [given] if isinstance(given, str) or not np.iterable(given) else list(given)
    if unknown := [repr(name) for name in names if name not in design.traits]:
        raise ValueError(f"given names {listing(unknown)}, but the traits are {listing(map(repr, design.traits))}.")
    return np.array([trait in names for trait in design.traits])

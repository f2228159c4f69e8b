"""What a design was made from, and what it learnt there. Prediction and refits start from this."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd

from gllvmjax.arrays import Flags, Floats
from gllvmjax.formula.factors import Memory
from gllvmjax.formula.syntax import Node
from gllvmjax.formula.terms import Formula


@dataclass(frozen=True)
class Source:
    formula: Formula
    table: pd.DataFrame  # only the columns that were read
    column_order: tuple[Hashable, ...]  # those, and any others that a range or an exclusion in traits() refers to
    context: Mapping[str, Any]  # only the values that were read
    options: Mapping[str, Any]  # family, trait, unit, unit_obs and weights
    memories: Mapping[Node, Memory]
    levels: Mapping[Node, pd.Index | None]  # of each covariate that is a factor
    responses: tuple[Node, ...]  # one for each trait in wide form, and otherwise one
    response_names: tuple[Hashable, ...]  # of the formula's response columns, before any constant trait is dropped
    trait_column: str | None
    fitted: Flags | None  # wide form: which of the formula's traits remain, if not all
    attributes: Mapping[Node, Floats | pd.Categorical]  # the covariates that have a value for each trait
    has_own_response: bool  # or else the response is not the table's, as in a refit

    def build_table(self) -> pd.DataFrame:
        """Return a table that the formula can be read on again. Columns that it only refers to are empty."""
        return self.table.reindex(columns=list(self.column_order))

"""Where each row of the user's table lies in the rows × traits panel."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from gllvmjax.arrays import AnyArray, Codes, Floats, combine_codes, count_levels, first_rows, rank_within


@dataclass(frozen=True)
class Panel:
    """A record is a row of the user's table that the fit uses."""

    index: pd.Index  # of the whole table
    records: Codes  # their positions in the table
    traits: tuple[Hashable, ...]
    response_name: Hashable | None  # None in wide form
    row: Codes | None = None  # long form: each record's panel row. Otherwise the records are the rows.
    trait: Codes | None = None  # long form: each record's trait

    @cached_property
    def first_records(self) -> Codes | slice:
        """Picks one record of each panel row."""
        return slice(None) if self.row is None else first_rows(self.row)

    def at_records(self, by_row: Codes) -> Codes:
        """From a value for each panel row to one for each record."""
        return by_row if self.row is None else by_row[self.row]

    def arrange(self, values: Floats) -> Floats:
        """Records × columns as rows × traits × columns, with one trait where the traits agree."""
        by_row = values[self.first_records][:, None]
        if self.row is None or np.array_equal(by_row[self.row, 0], values):
            return by_row
        by_cell = np.repeat(by_row, len(self.traits), axis=1)
        by_cell[self.row, self.trait] = values
        return by_cell

    def arrange_cells(self, values: AnyArray) -> AnyArray:
        """A value for each record (in wide form, perhaps for each trait too) as rows × traits."""
        return values if self.row is None else self.arrange(values)[:, :, 0]

    def arrange_response(self, values: Floats) -> Floats:
        if self.row is None:
            return values
        cells = np.full((count_levels(self.row), len(self.traits)), np.nan)
        cells[self.row, self.trait] = values[:, 0]
        return cells

    def arrange_like(self, response: pd.Series | pd.DataFrame) -> Floats:
        """The inverse of `restore`."""
        return self.arrange_response(response.to_numpy(dtype=float).reshape(len(response), -1)[self.records])

    def restore(self, cells: Floats) -> pd.Series | pd.DataFrame:
        """Rows × traits in the shape of the response, on the table's index. Unused rows are missing."""
        used = cells if self.row is None else cells[self.row, self.trait][:, None]
        values = np.full((len(self.index), used.shape[1]), np.nan)
        values[self.records] = used
        if self.response_name is None:
            return pd.DataFrame(values, index=self.index, columns=list(self.traits))
        return pd.Series(values[:, 0], index=self.index, name=self.response_name)


def pack_long(trait: Codes, groupings: Sequence[Codes], covariates: Sequence[Floats | Codes]) -> Codes:
    """Give each long record a panel row.

    Records that agree in every grouping may share a row. Any such packing is the same model; one in
    which a row's records agree in their covariates too is faster, unless it leaves many cells empty.
    """
    level = combine_codes(np.zeros_like(trait), *groupings)
    tight = _split_repeats(level, trait)
    if not covariates or count_levels(tight) == count_levels(level):
        return tight
    alike = combine_codes(level, *(pd.factorize(values)[0] for values in covariates))
    by_covariates = _split_repeats(alike, trait)
    return by_covariates if count_levels(by_covariates) <= 1.5 * count_levels(tight) else tight


def _split_repeats(level: Codes, trait: Codes) -> Codes:
    return combine_codes(level, rank_within(combine_codes(level, trait)))

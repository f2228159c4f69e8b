"""The panel as the solvers see it."""

from dataclasses import dataclass

from gllvmjax.arrays import Codes, Flags, Floats, first_rows, rank_within


@dataclass(frozen=True)
class SolverRows:
    """`z` and `levels` have an entry for each tier that is not part of the residual."""

    observed: Flags
    z: tuple[Floats, ...]
    levels: tuple[Codes, ...]
    block: Codes  # rows of different blocks are independent
    count: Floats  # how many of the original rows each stands for in a log-determinant
    x: Floats
    y: Floats  # rows × traits × replicates. Only the first replicate has the design x; the others have none.

    related: tuple[bool, ...]  # a related tier's levels are its source's nodes, and keep their numbers

    def slots(self, tier: int) -> Codes:
        """The position of each row's level among those of its block."""
        levels = self.levels[tier]
        return rank_within(self.block[first_rows(levels)])[levels]

"""How the groupings lie among the rows: which are nested, and which rows are independent or alike."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from gllvmjax.arrays import Codes, Flags, combine_codes, count_levels, is_nested


def patterns_of(observed: Flags) -> Codes:
    """Number the patterns of gaps."""
    if observed.all():
        return np.zeros(len(observed), dtype=np.intp)
    words = np.packbits(observed, axis=1)
    words = np.ascontiguousarray(np.pad(words, [(0, 0), (0, -words.shape[1] % 4)])).view(np.uint32)
    return combine_codes(*words.T.astype(np.int64))


def independent_blocks(levels: Sequence[Codes], n_rows: int, all_linked: bool = False) -> Codes:
    """The connected components of the rows, which share no level of any grouping."""
    if all_linked:
        return np.zeros(n_rows, dtype=int)
    if not levels:
        return np.arange(n_rows)
    coarsest = min(levels, key=count_levels)
    crossed = [codes for codes in levels if codes is not coarsest and not is_nested(codes, coarsest)]
    if not crossed:
        return coarsest
    starts = np.cumsum([count_levels(codes) for codes in (coarsest, *crossed)])
    others = np.concatenate([start + codes for start, codes in zip(starts, crossed, strict=False)])
    links = (np.ones(len(others), dtype=bool), (np.tile(coarsest, len(crossed)), others))
    return csgraph.connected_components(sparse.coo_array(links, shape=(starts[-1],) * 2), directed=False)[1][coarsest]


def longest_chain(levels: Sequence[Codes], sizes: Sequence[int]) -> tuple[tuple[tuple[int, ...], ...], tuple[int, ...]]:
    """The stages of the nested chain of tiers with the most effects, and the other tiers."""
    n_levels = [count_levels(codes) for codes in levels]
    chains: list[list[int]] = [[]]

    def effects(chain: Sequence[int]) -> int:
        return sum(sizes[k] for k in chain)

    for k in sorted(range(len(levels)), key=lambda k: -n_levels[k]):
        below = (chain for chain in chains if not chain or is_nested(levels[chain[-1]], levels[k]))
        chains.append([*max(below, key=effects), k])
    chain = max(chains, key=effects)
    stages = tuple(tuple(k for k in chain if n_levels[k] == n) for n in dict.fromkeys(n_levels[k] for k in chain))
    return stages, tuple(k for k in range(len(levels)) if k not in chain)

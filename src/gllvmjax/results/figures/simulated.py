"""The data beside responses that are simulated from the fit."""

from collections.abc import Hashable, Iterator, Sequence

import numpy as np

from gllvmjax.arrays import Floats
from gllvmjax.fitting.fitted import Fitted
from gllvmjax.replicates import generators

_BINS = 24


def binned(fitted: Fitted, traits: Sequence[Hashable], n: int, seed: int) -> dict[Hashable, tuple[Floats, Floats]]:
    """The bins span the data, and a little more. The outer ones hold whatever lies beyond."""
    edges: list[Floats] = []
    counts = []
    for panel in _responses(fitted, traits, n, seed):
        columns = [column[~np.isnan(column)] for column in panel.T]
        edges = edges or list(map(_edges, columns))
        counts.append([np.histogram(own.clip(at[0], at[-1]), at)[0] for own, at in zip(columns, edges, strict=True)])
    return {trait: (edges[k], np.array([own[k] for own in counts])) for k, trait in enumerate(traits)}


def summarised(fitted: Fitted, traits: Sequence[Hashable], n: int, seed: int) -> dict[str, Floats]:
    found = np.array(
        [
            [np.nanmean(panel, axis=0), np.nanstd(panel, axis=0), np.mean(panel == 0, axis=0, where=~np.isnan(panel))]
            for panel in _responses(fitted, traits, n, seed)
        ]
    )
    statistics = {"Mean": found[:, 0], "SD": found[:, 1]}
    return statistics | ({"Share of zeros": found[:, 2]} if found[0, 2].any() and found[1:, 2].any() else {})


def _responses(fitted: Fitted, traits: Sequence[Hashable], n: int, seed: int) -> Iterator[Floats]:
    """The data first. Each is rows × traits, with the data's gaps."""
    design = fitted.model.design
    which = [design.traits.index(trait) for trait in traits]
    for rng in (None, *generators(n, seed)):
        y = design.y if rng is None else fitted.simulate(rng)
        yield np.where(design.observed, y / np.where(design.shares, design.size, 1), np.nan)[:, which]


def _edges(values: Floats) -> Floats:
    low, high = values.min(), values.max()
    if (values % 1 == 0).all():
        width = np.ceil((high - low + 1) / _BINS)
        return np.arange(low - 0.5, high + 0.5 + width, width)
    margin = (high - low) / _BINS
    return np.linspace(low if 0 <= low < margin else low - margin, high + margin, _BINS + 1)

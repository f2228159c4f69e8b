"""What a biplot shows of a result."""

from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from gllvmjax.design.design import Design, Grouping
from gllvmjax.errors import DataError, listing
from gllvmjax.formula.values import level_label
from gllvmjax.plot.ordination import Biplot
from gllvmjax.quantities.rotation import Rotation
from gllvmjax.results.figures.choices import chosen
from gllvmjax.threads import single_threaded_blas

if TYPE_CHECKING:
    from gllvmjax.results.individuals import Individuals


def ordination_of(
    result: "Individuals",
    level: Hashable,
    axes: Sequence[int],
    rotation: str,
    table: pd.DataFrame,
    colour: Any,
    covariates: Any,
    traits: Any,
    ellipses: bool,
) -> Biplot:
    """`table` is that of `scores`."""
    found, design = result._latent_level(level), result._model.design
    turned = Rotation(found, result._fitted.theta, rotation)
    if len(axes) != 2 or axes[0] == axes[1] or not set(axes) <= set(range(1, len(turned.axes) + 1)):
        raise ValueError(f"axes are two different numbers from 1 to {len(turned.axes)}, not {axes!r}.")
    which, names = [axis - 1 for axis in axes], [turned.axes[axis - 1] for axis in axes]
    estimate, se = (table[column].to_numpy().reshape(-1, len(turned.axes))[:, which] for column in ("estimate", "se"))
    scores = pd.DataFrame(estimate, pd.Index(table["level"].iloc[:: len(turned.axes)]), names)

    covariances = None
    if ellipses and se.any():
        with single_threaded_blas():
            given = result._fitted.condition(turned.tier).score_covariance
        covariances = turned.matrix[:, which].T @ given @ turned.matrix[:, which]
        # A posterior's scores are less sure than those given the estimates.
        ratio = se / np.sqrt(np.diagonal(covariances, axis1=1, axis2=2).clip(1e-300))
        covariances = covariances * ratio[:, :, None] * ratio[:, None, :]

    loadings = None
    if traits is not False:
        has_units = design.measured.any()
        loadings = result.loadings(found.name, rotation, standardized=has_units, link_variance=False, wide=True)[names]
        loadings = loadings.loc[chosen(None if traits is True else traits, loadings.index, "trait")]

    arrows = None
    if covariates is not None and covariates is not False:
        values = pd.get_dummies(_by_level(covariates, design, found.grouping, scores.index), prefix_sep=": ")
        arrows = pd.DataFrame({name: values.astype(float).corrwith(scores[name]) for name in names})
    elif covariates is None and turned.tier.design.informed and (ordination := result._model.ordination):
        spread = np.linalg.norm(np.linalg.inv(ordination.to_user), axis=0)
        arrows = result.axis_coefficients(found.name, rotation, wide=True)[names].mul(spread, axis=0)
    shades = None if colour is None else _by_level(colour, design, found.grouping, scores.index).iloc[:, 0]
    return Biplot(scores, covariances, loadings, arrows, shades)


def _by_level(given: Any, design: Design, grouping: Grouping, labels: pd.Index) -> pd.DataFrame:
    """A row for each level. Where it has several rows of data, numbers are averaged and labels are the first."""
    data = design.source.table
    if not isinstance(given, pd.Series | pd.DataFrame):
        names = list(given) if pd.api.types.is_list_like(given) else [given]
        if absent := [repr(name) for name in names if name not in data]:
            raise DataError(
                f"The fit keeps only the columns that its formula uses, and so not {listing(absent)}. "
                "Pass the column itself, as in data['habitat']."
            )
        given = data[names]
    table = given.to_frame(given.name or "") if isinstance(given, pd.Series) else given
    if table.index.equals(data.index):
        panel = design.panel
        codes = panel.at_records(grouping.codes)
        how = {name: "mean" if pd.api.types.is_numeric_dtype(own) else "first" for name, own in table.items()}
        by_level = table.iloc[panel.records].groupby(codes).agg(how)
        table = by_level.set_axis(grouping.labels[by_level.index])
    elif not (table.index.is_unique and labels.map(level_label).isin(table.index.map(level_label)).all()):
        raise DataError(f"This needs the data's index, or one row for each '{grouping.name}', labelled as they are.")
    return table.set_axis(table.index.map(level_label)).reindex(labels.map(level_label)).set_axis(labels)

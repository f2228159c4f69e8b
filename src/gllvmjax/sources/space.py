"""A Matérn field. The first places are exact, and each later one is given its nearest before it (Vecchia 1988).

Past the knots, a place sees only knots and the places of its own cell. That leaves the work linear in
the number of places.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
import pandas as pd
from scipy import special

from gllvmjax.arrays import AnyArray, Codes, Floats
from gllvmjax.errors import DataError, listing
from gllvmjax.limits import require_memory
from gllvmjax.linalg import in_turn, inverse_cholesky
from gllvmjax.notifications import emit_warning
from gllvmjax.sources.parameters import Range
from gllvmjax.sources.relation import NUGGET, Graph, Relater, distinct_entries

MOST_EXACT = 500  # places
NEIGHBOURS = 15
KNOTS = 1500
_EARTH_RADIUS = 6371.0088  # the mean, in kilometres
_MAX_EXTRAPOLATION = 5  # times the extent of the data
_CELL = 100  # places, on average
_NEIGHBOURS_TO_PREDICT = 30
_TABLE = (-24.0, 5.0, 4001)  # the logarithm of distance over range, at which the correlation is known


class _Field(NamedTuple):
    """Distances are logarithms, in units of the first range."""

    table: AnyArray  # of cubics: steps × coefficients
    exact: AnyArray  # the distances among the first places
    sets: AnyArray  # for each later place, those among its neighbours and itself
    entry: AnyArray  # that each of those pairs adds to: one past the last, for the upper triangles
    zeros: AnyArray  # for each entry

    def __call__(self, parameter: AnyArray) -> tuple[AnyArray, AnyArray]:
        root = inverse_cholesky(self._covariance(self.exact, parameter))
        products, log_det = (root.T @ root).ravel(), 2 * jnp.log(jnp.diag(root)).sum()
        if len(self.sets):
            # The inverse's last column holds the place's regression on its neighbours.
            last = jnp.broadcast_to(jnp.eye(self.sets.shape[1])[:, -1:], (*self.sets.shape[:2], 1))
            column = in_turn(jnp.linalg.solve, self._covariance(self.sets, parameter), last)
            later = column * column.mT / column[:, -1:]
            products, log_det = jnp.concatenate([products, later.ravel()]), log_det + jnp.log(column[:, -1]).sum()
        return self.zeros.at[self.entry].add(products, mode="drop"), log_det

    def _covariance(self, pairs: AnyArray, parameter: AnyArray) -> AnyArray:
        first, last, n_points = _TABLE
        place = jnp.clip((pairs - parameter - first) / (last - first) * (n_points - 1), 0, n_points - 1 - 1e-6)
        cubic, within = self.table[place.astype(int)], place - jnp.floor(place)
        values = cubic[..., 3] + within * (cubic[..., 2] + within * (cubic[..., 1] + within * cubic[..., 0]))
        return jnp.where(jnp.eye(pairs.shape[-1], dtype=bool), 1.0, (1 - NUGGET) * values)


class Space(Relater):
    def __init__(
        self, keys: pd.DataFrame, nu: float, neighbours: int | None, knots: int | None, lonlat: bool, limit_gb: float
    ) -> None:
        """By default, as many neighbours as there are places if those are few."""
        self.lonlat = lonlat
        places = np.unique(self._get_coordinates(keys), axis=0)
        if len(places) < 3:
            raise DataError(f"A spatial term needs at least three distinct places, and there are {len(places)}.")
        self.nu, self.knots, self._limit_gb = nu, knots or KNOTS, limit_gb
        self.neighbours = neighbours or (len(places) if len(places) <= MOST_EXACT else NEIGHBOURS)
        self.is_exact = self.neighbours >= len(places) - 1
        self._places = places if self.is_exact else places[_coarse_to_fine(places)]
        spacing, extent = np.median(_tree(places).query(places, [2])[0]), np.linalg.norm(np.ptp(places, axis=0))
        first = 0.7 * np.sqrt(places.var(axis=0).sum())
        self._parameter = Range(np.log(first), len(places) / 8, float(spacing), float(extent), nu, keys.shape[1])

    def relate(self, keys: pd.DataFrame) -> Graph:
        n_known = len(self._places)
        node, distinct = pd.MultiIndex.from_arrays(
            np.vstack([self._places, self._get_coordinates(keys)]).T + 0.0
        ).factorize()
        places = distinct.to_frame().to_numpy()
        if not self.is_exact:
            n_exact = n_neighbours = self.neighbours
        else:
            n_exact = len(places) if len(places) <= max(2 * MOST_EXACT, n_known) else n_known
            n_neighbours = min(_NEIGHBOURS_TO_PREDICT, n_known)
        numbers = 15.0 * (n_exact**2 + (len(places) - n_exact) * n_neighbours**2)
        require_memory(numbers, self._limit_gb, f"A field at {len(places):,} places", "Use fewer places or neighbours.")
        sets = _conditioning_sets(places, n_exact, n_neighbours, min(max(self.knots, n_exact), n_known), n_known)
        pairs = [np.broadcast_arrays(index[..., None], index[..., None, :]) for index in (np.arange(n_exact), sets)]
        first, second = (np.concatenate([part.ravel() for part in side]) for side in zip(*pairs, strict=True))
        rows, columns, of_lower = distinct_entries(first[first >= second], second[first >= second])
        entry = np.full(len(first), len(rows), dtype=np.int32)
        entry[first >= second] = of_lower
        exact, later = (
            np.log(np.linalg.norm(places[one] - places[other], axis=-1) + 1e-300) - self._parameter.centre
            for one, other in pairs
        )
        field = _Field(_cubics(self.nu), exact, later, entry, np.zeros(len(rows)))
        return Graph(node[n_known:], rows, columns, field, self._parameter)

    def check_new_keys(self, keys: pd.DataFrame, parameter: float) -> None:
        """A prediction far from all data is defined, but is usually the result of other units."""
        coordinates, extent = self._get_coordinates(keys), self._parameter.extent
        distance = np.linalg.norm(coordinates - self._places.mean(axis=0), axis=1)
        if distance.max() > _MAX_EXTRAPOLATION * extent:
            emit_warning(
                f"The new coordinates ({listing(f'{value:g}' for value in keys.iloc[distance.argmax()])}) are "
                f"{distance.max():.3g} from the centre of the data, which span {extent:.3g}. The spatial field "
                "predicts nothing there. Check that the units and the order of the coordinates are those of the fit."
            )

    def _get_coordinates(self, keys: pd.DataFrame) -> Floats:
        """Degrees become points on a sphere. The Matérn function of their chords is valid for every smoothness."""
        coordinates = keys.to_numpy(dtype=float)
        if not self.lonlat:
            return coordinates
        if (is_invalid := (np.abs(coordinates) > [360, 90]).any(axis=1)).any():
            raise DataError(
                "With lonlat = TRUE, coords are a longitude and then a latitude in degrees, unlike "
                f"({listing(f'{value:g}' for value in coordinates[is_invalid][0])}). Check their order and units."
            )
        longitude, latitude = np.radians([coordinates[:, 0] % 360, coordinates[:, 1]])
        radius = np.cos(latitude)
        return _EARTH_RADIUS * np.column_stack(
            [radius * np.cos(longitude), radius * np.sin(longitude), np.sin(latitude)]
        )


def _cubics(nu: float) -> Floats:
    """JAX has no Bessel function, so the correlation is interpolated. The error is under 1e-10."""
    first, last, n_points = _TABLE
    x = np.sqrt(8 * nu) * np.exp(np.linspace(first, last, n_points))
    scale = 2 * (x / 2) ** nu / special.gamma(nu)
    value, slope = scale * special.kv(nu, x), -scale * x * special.kv(nu - 1, x) * (last - first) / (n_points - 1)
    change = np.diff(value)
    return np.column_stack(
        [slope[:-1] + slope[1:] - 2 * change, 3 * change - 2 * slope[:-1] - slope[1:], slope[:-1], value[:-1]]
    )


def _coarse_to_fine(places: Floats) -> Codes:
    """On ever finer grids, the most central place of each cell that has none yet."""
    unit = (places - places.min(axis=0)) / np.ptp(places, axis=0).max() * (1 - 1e-9)
    level, rng = np.full(len(places), np.inf), np.random.default_rng(0)
    for k in range(40):
        cell, within = np.divmod(unit * 1.6**k, 1)
        codes = np.unique(cell, axis=0, return_inverse=True)[1].ravel()
        open_cell = np.flatnonzero(np.bincount(codes, np.isfinite(level))[codes] == 0)
        by_centrality = open_cell[np.argsort(np.abs(within[open_cell] - 0.5).sum(axis=1), kind="stable")]
        level[by_centrality[np.unique(codes[by_centrality], return_index=True)[1]]] = k
        if np.isfinite(level).all():
            break
    return np.lexsort([rng.random(len(places)), level])


def _conditioning_sets(places: Floats, n_exact: int, n_neighbours: int, n_knots: int, n_known: int) -> Codes:
    """For each place after the exact ones, its neighbours and then itself."""
    n_cells = max(min(n_known // _CELL, n_knots), 1)
    # A further coordinate keeps each cell's places away from all others'.
    apart = np.column_stack([places, 9 * np.ptp(places, axis=0).max() * _tree(places[:n_cells]).query(places)[1]])
    sets, start = [np.zeros((0, n_neighbours + 1), dtype=int)], n_exact
    while start < len(places):
        end = next(end for end in (n_knots, n_known, len(places)) if end > start)
        stop = min(start + start // 4 + 1, end) if start < n_known else end
        n_certain, own = min(start, n_knots) if start < n_known else n_known, np.arange(start, stop)[:, None]
        distance, near = _tree(places[:n_certain]).query(places[start:stop], range(1, n_neighbours + 1))
        if start < n_known:  # and of the others, those that come before it
            among = places if start < n_knots else apart
            wanted = range(1, min(2 * n_neighbours, stop - n_certain) + 1)
            far, other = _tree(among[n_certain:stop]).query(among[start:stop], wanted)
            distance = np.hstack([distance, np.where(other + n_certain < own, far, np.inf)])
            near = np.hstack([near, other + n_certain])
        chosen = np.argsort(distance, axis=1, kind="stable")[:, :n_neighbours]
        sets.append(np.hstack([np.take_along_axis(near, chosen, axis=1), own]))
        start = stop
    return np.vstack(sets)


def _tree(places: Floats) -> Any:
    from scipy.spatial import KDTree  # slow to import

    return KDTree(places)

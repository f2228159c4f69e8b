"""Related levels: simulated pedigrees, trees, places and times, and their covariances by the textbook formulas."""

from functools import cache

import numpy as np
import pandas as pd
from scipy import spatial, special, stats

TRAITS = ["a", "b", "c"]
OPTIONS = {
    "animal": "animal_{}({} | id, pedigree = ped",
    "phylo": "phylo_{}({} | id, tree = tree",
    "kernel": "kernel_{}({} | id, K = K",
    "spatial": "spatial_{}({} | id, coords = c(east, north), nu = 1.5",
    "ar1": "temporal_{}({} | series, time = day",
    "ou": "temporal_{}({} | series, time = hour, structure = 'ou'",
}
TRUE_PARAMETERS = {"spatial": 0.5, "ar1": 0.7, "ou": 6.0}


def term(source, mode, left="1", more=""):
    return OPTIONS[source].format(mode, left) + more + ")"


def random_pedigree(n, rng, n_founders=6):
    """Few founders, so that many are inbred. Some parents are unknown, and some individuals selfed."""
    parents = np.array([rng.integers(max(k - 15, 0), max(k, 1), 2) for k in range(n)])
    known = (np.arange(n) >= n_founders)[:, None] & (rng.random((n, 2)) > 0.1)
    names = np.array([f"i{k}" for k in range(n)], dtype=object)
    return pd.DataFrame(np.column_stack([names, np.where(known, names[parents], None)]), columns=["who", "dam", "sire"])


def relationships(pedigree):
    """By the tabular method. Parents come first."""
    labels = pd.Index(pedigree.iloc[:, 0])
    a = np.zeros((len(labels) + 1,) * 2)
    for k, (dam, sire) in enumerate(zip(*(labels.get_indexer(pedigree.iloc[:, j]) for j in (1, 2)), strict=True)):
        a[k, :k] = a[:k, k] = (a[dam, :k] + a[sire, :k]) / 2
        a[k, k] = 1 + a[dam, sire] / 2
    return pd.DataFrame(a[:-1, :-1], labels, labels)


def random_tree(labels, rng, ultrametric=True):
    """Newick text, and the length that each pair of tips shares, for a height of one."""
    clades, shared, now = [(str(label), [k], 0.0) for k, label in enumerate(labels)], np.zeros((len(labels),) * 2), 0.0
    while len(clades) > 1:
        now += rng.exponential(1 / len(clades))
        joined = [clades.pop(rng.integers(len(clades))) for _ in range(2)]
        lengths = [(now - age) * (1 if ultrametric else rng.uniform(0.7, 1.3)) for *_, age in joined]
        for (_, tips, _), length in zip(joined, lengths, strict=True):
            shared[np.ix_(tips, tips)] += length
        text = ",".join(f"{text}:{float(length)!r}" for (text, *_), length in zip(joined, lengths, strict=True))
        clades.append((f"({text})", joined[0][1] + joined[1][1], now))
    return clades[0][0] + ";", pd.DataFrame(shared / shared.max(), labels, labels)


def matern(distance, reach, nu):
    x = np.maximum(np.sqrt(8 * nu) * distance / reach, 1e-12)
    return 2 ** (1 - nu) / special.gamma(nu) * x**nu * special.kv(nu, x)


class World:
    """Individuals that are related in every way at once. The last `n_new` are not measured."""

    def __init__(self, n=50, repeats=3, n_new=6, seed=0):
        rng = self.rng = np.random.default_rng(seed)
        pedigree = random_pedigree(n, rng)
        labels = pd.Index(pedigree["who"])
        newick, of_tree = random_tree(labels, rng, ultrametric=False)
        features = rng.normal(size=(n, n // 2))  # so that the kernel is singular
        kernel = pd.DataFrame(7 * features @ features.T / features.shape[1], labels, labels)
        self.matrices = {"animal": relationships(pedigree), "phylo": of_tree, "kernel": kernel}
        self.context = {"ped": pedigree, "tree": newick, "K": kernel}
        people = pd.DataFrame({"id": labels, "east": rng.random(n), "north": rng.random(n), "series": np.arange(n) % 4})
        people["day"] = people.groupby("series").cumcount() + np.arange(n) // 14  # with gaps
        people["hour"] = people["day"] + rng.random(n) / 2
        rows = people.loc[people.index.repeat(repeats)].reset_index(drop=True)
        rows = rows.assign(x=rng.normal(size=len(rows)), observer=rng.integers(6, size=len(rows)))
        self.rows, self.is_new = rows, rows["id"].isin(labels[n - n_new :]).to_numpy()

    def covariance(self, source, rows, parameter=None):
        """Between the rows' levels."""
        if source in self.matrices:
            return self.matrices[source].loc[rows["id"], rows["id"]].to_numpy()
        if source == "spatial":
            return matern(spatial.distance_matrix(*[rows[["east", "north"]].to_numpy()] * 2), parameter, 1.5)
        if source in ("ar1", "ou"):
            time = rows["day" if source == "ar1" else "hour"].to_numpy()
            gap = np.abs(time[:, None] - time)
            return self.covariance("series", rows) * (
                parameter**gap if source == "ar1" else np.exp(-2 * gap / parameter)
            )
        return np.eye(len(rows)) if source == "residual" else rows[[source]].to_numpy() == rows[source].to_numpy()

    def measure(self, *sources, counts=False, gaps=0.1):
        rng, y = np.random.default_rng(1), 0.3 * self.rows[["x"]].to_numpy() + 1
        for source in sources:
            covariance = self.covariance(source, self.rows, TRUE_PARAMETERS.get(source))
            strengths, axes = np.linalg.eigh(covariance / covariance.diagonal().mean())
            root = (axes * np.sqrt(np.maximum(strengths, 0))) @ axes.T
            y = y + root @ rng.normal(size=(len(y), 4)) @ np.vstack([[0.6, -0.5, 0.4], 0.4 * np.eye(3)])
        y = rng.poisson(np.exp(y)).astype(float) if counts else y + 0.6 * rng.normal(size=y.shape)
        y[rng.random(y.shape) < gaps] = np.nan
        return self.rows.assign(**dict(zip(TRAITS, y.T, strict=True)))[~self.is_new].sample(frac=1, random_state=0)


world = cache(World)


class DenseFit:
    """From a fit's public tables: the covariance of all cells of the data and of `new` rows, and its posterior."""

    def __init__(self, world, fit, data, sources, new=None):
        """`sources` says what each level is, where its name does not."""
        rows = pd.concat([data, new], ignore_index=True)
        cells = rows.melt(list(world.rows), TRAITS, "trait", ignore_index=False)
        parameters = fit.source_parameters("wald").set_index("level")["estimate"]
        self.parts, self.cells = {}, cells
        for level in fit.levels:
            sigma = fit.sigma(level)
            z = np.column_stack([self._column(str(label)) for label in sigma.index])
            between = world.covariance(sources.get(level, level), rows, parameters.get(level))
            self.parts[level] = (z @ sigma.to_numpy() @ z.T) * between[np.ix_(cells.index, cells.index)]
        self.mean = sum(value * self._column(name) for name, value in fit.params.items())
        self.seen = cells["value"].notna().to_numpy()
        y, mean, v = cells["value"].to_numpy()[self.seen], self.mean[self.seen], self._among(sum(self.parts.values()))
        if fit.families["a"].name == "gaussian":
            self.llf, self.precision = stats.multivariate_normal.logpdf(y, mean, v), np.linalg.inv(v)
            self.solved = self.precision @ (y - mean)
            return
        eta = np.log(y + 0.5)
        for _ in range(30):
            rate = np.exp(eta)
            self.precision = np.linalg.inv(v + np.diag(1 / rate))
            self.solved = self.precision @ (eta + y / rate - 1 - mean)
            eta = mean + v @ self.solved
        spread = np.linalg.slogdet(np.eye(len(y)) + v * rate)[1]
        self.llf = stats.poisson.logpmf(y, rate).sum() - (self.solved @ v @ self.solved + spread) / 2

    def given_data(self, levels):
        """The mean and variance of these levels' sum, at every cell."""
        prior = sum(self.parts[level] for level in levels)
        crossed = prior[:, self.seen]
        return crossed @ self.solved, prior.diagonal() - np.sum(crossed @ self.precision * crossed, axis=1)

    def _among(self, matrix):
        return matrix[np.ix_(self.seen, self.seen)]

    def _column(self, label):
        column = np.ones(len(self.cells))
        for part in label.split(":"):
            column *= self.cells["x"] if part == "x" else 1 if part == "Intercept" else self.cells["trait"] == part
        return np.asarray(column)

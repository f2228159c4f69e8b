"""Random designs, and their likelihood as one dense multivariate normal.

This knows nothing of the package but the labels on `Fit.sigma`.
"""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from hypothesis import strategies as st
from scipy import stats

GROUPINGS = ["site", "id", "id:session", "observer", "id:context"]


@dataclass(frozen=True)
class Term:
    grouping: str
    kind: str  # latent, low_rank, indep, dep, or lme4's bar and double_bar
    slope: bool = False

    def text(self, long):
        if self.kind in ("bar", "double_bar"):
            return f"({'1 + x' if self.slope else '1'} {'|' if self.kind == 'bar' else '||'} {self.grouping})"
        terms = ("0 + trait" + " + trait:x" * self.slope) if long else ("1" + " + x" * self.slope)
        options = {"latent": ", d = 1", "low_rank": ", d = 1, unique = FALSE"}.get(self.kind, "")
        return f"{'latent' if options else self.kind}({terms} | {self.grouping}{options})"


@dataclass(frozen=True)
class Study:
    terms: tuple
    n_traits: int = 3
    gaps: float = 0.0
    balanced: bool = False
    long: bool = False
    reml: bool = False
    weighted: bool = False
    shared_slope: bool = False
    varying_cells: bool = False  # long form: x and the weights differ between the traits of a row
    n_units: int = 12
    seed: int = 0
    _cache: dict = field(default_factory=dict, repr=False, compare=False)

    @property
    def traits(self):
        return [f"t{k}" for k in range(self.n_traits)]

    @property
    def formula(self):
        slope = (
            "x"
            if self.long and self.shared_slope
            else "trait:x"
            if self.long
            else "shared(x)"
            if self.shared_slope
            else "x"
        )
        left = "value ~ 0 + trait" if self.long else f"traits({', '.join(self.traits)}) ~ 1"
        return " + ".join([left, slope, "offset(o)", *(term.text(self.long) for term in self.terms)])

    @property
    def arguments(self):
        return {"reml": self.reml, "weights": "w" if self.weighted else None}

    @property
    def data(self):
        return self._tables()[int(self.long)]

    @property
    def cells(self):
        return self._tables()[1].dropna().reset_index(drop=True)

    def _tables(self):
        if not self._cache:
            self._cache["tables"] = self._simulate(np.random.default_rng(self.seed))
        return self._cache["tables"]

    def _simulate(self, rng):
        sizes = np.full(self.n_units, 6) if self.balanced else rng.integers(4, 9, self.n_units)
        unit = np.repeat(np.arange(self.n_units), sizes)
        visit = np.concatenate([np.arange(size) for size in sizes])
        n = len(unit)
        wide = pd.DataFrame(
            {
                "site": [f"s{k}" for k in unit // 2],
                "id": 100 + unit,
                "session": visit // 3,
                "context": visit % 2,
                "observer": rng.choice(list("pqrstuv"), n),
                "occasion": 1000 + np.arange(n),
                "x": visit - 1.5 if self.balanced else rng.normal(1, 1, n),
                "o": rng.normal(size=n),
                "w": rng.uniform(0.5, 2, n),
            }
        )
        y = rng.normal(size=(n, self.n_traits)) + rng.normal(size=(n, 1)) * 0.5
        for term in self.terms:
            level = levels(wide, term.grouping)
            for z in [1, 0.5 * wide[["x"]].to_numpy()][: 1 + term.slope]:
                effects = rng.normal(size=(level.max() + 1, self.n_traits + 1))
                y += 0.7 * z * (effects[:, 1:] + effects[:, :1])[level]
        y = y * rng.uniform(0.5, 3, self.n_traits) + wide[["o"]].to_numpy() + 5
        y[rng.random(y.shape) < self.gaps] = np.nan
        wide = pd.concat([wide, pd.DataFrame(y, columns=self.traits)], axis=1).sample(frac=1, random_state=rng)
        long = wide.melt(list(wide.columns[:9]), var_name="trait")
        if self.long and self.varying_cells:
            long["x"] += rng.normal(size=len(long))
            long["w"] *= rng.uniform(0.5, 2, len(long))
        return wide, long


def levels(table, grouping):
    return table.groupby(grouping.split(":"), sort=False).ngroup().to_numpy()


@st.composite
def studies(draw):
    n_traits = draw(st.integers(1, 4))
    kinds = ["indep", "dep", "bar", "double_bar"] + ["latent", "low_rank"] * (n_traits > 2)
    groupings = draw(st.lists(st.sampled_from(GROUPINGS), max_size=3, unique=True))
    terms = [Term(name, draw(st.sampled_from(kinds)), name == "id" and draw(st.booleans())) for name in groupings]
    if n_traits > 1 and draw(st.booleans()):
        terms.append(Term("occasion", draw(st.sampled_from([kind for kind in kinds if kind != "double_bar"]))))
    flags = {
        name: draw(st.booleans()) for name in ("balanced", "long", "reml", "weighted", "shared_slope", "varying_cells")
    }
    return Study(tuple(terms), n_traits, draw(st.sampled_from([0.0, 0.15])), seed=draw(st.integers(0, 999)), **flags)


class Dense:
    """`sigmas` maps each level's name to its labelled covariance matrix."""

    def __init__(self, study, sigmas):
        self.study, self.sigmas, cells = study, sigmas, study.cells
        self.cells = cells
        self.y = (cells["value"] - cells["o"]).to_numpy()
        own = pd.get_dummies(cells["trait"]).to_numpy(dtype=float)
        x = cells[["x"]].to_numpy()
        self.X = np.hstack([own, x if study.shared_slope else own * x])
        self.V = sum(self._covariance(name) for name in sigmas)
        self.information = self.X.T @ np.linalg.solve(self.V, self.X)
        self.beta = np.linalg.solve(self.information, self.X.T @ np.linalg.solve(self.V, self.y))

    def design(self, name):
        """Cells × the level's effects, and each cell's level."""
        cells, columns = self.cells, []
        for label in self.sigmas[name].index:
            column = np.ones(len(cells))
            for part in label.split(":"):
                column = column * (cells["x"] if part == "x" else 1 if part == "Intercept" else cells["trait"] == part)
            columns.append(column)
        z = np.column_stack(columns)
        holds_residual = name == "residual" or (name == "occasion" and "residual" not in self.sigmas)
        if holds_residual and self.study.weighted:
            z = z / np.sqrt(cells[["w"]].to_numpy())
        return z, np.arange(len(cells)) if name == "residual" else levels(cells, name)

    def _covariance(self, name):
        z, level = self.design(name)
        return (z @ self.sigmas[name].to_numpy() @ z.T) * (level[:, None] == level)

    @property
    def llf(self):
        covariance = stats.Covariance.from_cholesky(np.linalg.cholesky(self.V))
        value = stats.multivariate_normal.logpdf(self.y, self.X @ self.beta, covariance)
        if self.study.reml:
            value += (len(self.beta) * np.log(2 * np.pi) - np.linalg.slogdet(self.information)[1]) / 2
        return value

    def conditional(self, name, covariance=None):
        """Given the data, the mean and SD at each level of variables with this covariance with its effects."""
        z, level = self.design(name)
        prior = np.diag(self.sigmas[name]) if covariance is None else np.ones(covariance.shape[1])
        covariance = self.sigmas[name].to_numpy() if covariance is None else covariance
        precision = np.linalg.inv(self.V)
        solved, found = precision @ (self.y - self.X @ self.beta), {}
        for k in range(level.max() + 1):
            here = level == k
            cross = z[here] @ covariance
            label = ":".join(str(self.cells[column].iloc[here.argmax()]) for column in name.split(":"))
            variance = prior - np.diag(cross.T @ precision[here][:, here] @ cross)
            found[label] = (cross.T @ solved[here], np.sqrt(np.maximum(variance, 0)))
        return found

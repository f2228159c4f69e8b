"""Pedigrees, trees and matrices as people write them; the spatial approximation; and the sparse factor."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse, spatial, stats
from support.related import matern, random_pedigree, random_tree, relationships, world

import gllvmjax as gj
from gllvmjax.sources.newick import read_newick
from gllvmjax.sources.pedigree import Pedigree
from gllvmjax.sources.tree import Tree
from gllvmjax.sparse import ordering
from gllvmjax.sparse.cholesky import SparseCholesky

ANIMAL, PHYLO, KERNEL = (
    "a ~ animal_indep(id, pedigree = s)",
    "a ~ phylo_indep(id, tree = s)",
    "a ~ kernel_indep(id, K = s)",
)


def covariance(relater, labels):
    return relater.relate(pd.DataFrame({"label": labels})).covariance()


def fitted(formula, source, data=None):
    return gj.fit(formula, world().measure("animal", "phylo") if data is None else data, context={"s": source})


@settings(max_examples=25)
@given(st.integers(0, 999), st.integers(20, 150), st.sampled_from([0.005, 0.03, 0.3]), st.integers(1, 8))
def test_the_sparse_factor_agrees_with_a_dense_one(seed, n, density, width):
    rng = np.random.default_rng(seed)
    links = sparse.random_array((n, n), density=density, random_state=rng)
    matrix = sparse.kron(links @ links.T + sparse.eye_array(n), np.eye(width) + 0.3).tocoo()
    lower, dense = sparse.tril(matrix), matrix.toarray()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ordering, "_A_ROUND", 10)
        cholesky = SparseCholesky(lower.row, lower.col, len(dense))
    factor, inverse = cholesky.factor(lower.data), np.linalg.inv(dense)
    assert factor[-1] == pytest.approx(np.linalg.slogdet(dense)[1])
    np.testing.assert_allclose(cholesky.solve(factor, np.eye(len(dense), 2)), inverse[:, :2], atol=1e-10)
    np.testing.assert_allclose(cholesky.inverse(factor), inverse[lower.row, lower.col], atol=1e-10)
    root = cholesky.colour(factor, np.eye(len(dense)))
    np.testing.assert_allclose(root @ root.T, inverse, atol=1e-10)
    spoiled = np.where((lower.row == lower.col) & (lower.row == rng.integers(len(dense))), -1, lower.data)
    assert np.isnan(cholesky.factor(spoiled)[-1])


@settings(max_examples=25)
@given(st.integers(0, 999), st.integers(8, 80), st.sampled_from([None, 0, "0", "", "NA", -1, "*"]))
def test_a_pedigree_in_any_order_has_the_tabular_relationships(seed, n, unknown):
    rng = np.random.default_rng(seed)
    pedigree = random_pedigree(n, rng)
    wanted = list(rng.choice(pedigree["who"][6:], 1 + n // 4))
    selfed = pedigree["dam"][pedigree["dam"] == pedigree["sire"]]
    without_founders = pedigree[(pedigree.index >= 6) | pedigree["who"].isin(selfed)]
    written = without_founders.astype(object).where(pedigree.notna(), unknown).sample(frac=1, random_state=seed)
    np.testing.assert_allclose(
        covariance(Pedigree(written, 8), wanted), relationships(pedigree).loc[wanted, wanted], atol=1e-9
    )


@settings(max_examples=25)
@given(st.integers(0, 999), st.integers(3, 60), st.booleans())
def test_a_tree_has_the_lengths_that_its_tips_share(seed, n, ultrametric):
    rng = np.random.default_rng(seed)
    newick, shared = random_tree([f"t{k}" for k in range(n)], rng, ultrametric)
    wanted = list(rng.permutation(shared.index)[: 1 + n // 2])
    np.testing.assert_allclose(covariance(Tree(newick, None), wanted), shared.loc[wanted, wanted], atol=1e-6)


def test_newick_as_programs_write_it():
    text = "\ufeff[&R] (('it''s a':1e0[&x=1,y=2], Homo_sapiens : 1.)95:1,\r\n c:[&rate=3]2, d:2)root:0.5;\n"
    expected = [[1, 0.5, 0], [0.5, 1, 0], [0, 0, 1]]
    np.testing.assert_allclose(covariance(Tree(text, None), ["it's a", "Homo sapiens", "c"]), expected, atol=1e-12)
    deep = "(" * 5000 + "t:1" + "".join(f",t{k}:{k + 1}):1" for k in range(5000))
    assert covariance(Tree(deep, None), ["t", "t0"])[0, 1] == pytest.approx(4999 / 5000)


@settings(max_examples=1000)
@given(
    st.text(max_size=20)
    | st.lists(st.sampled_from([*"((),,;:'[] ab1", ":1", ":0", ":-1", ":1e999"]), max_size=16).map("".join)
)
def test_fuzzed_newick_is_a_tree_or_a_clear_error(text):
    try:
        parent, length, names = read_newick("(" + text)
        Tree("(" + text, None)
    except gj.DataError as error:
        assert "tree" in str(error)  # noqa: PT017
    else:
        assert (parent < np.arange(len(names))).all()
        assert len(length) == len(names) > 1


def test_labels_are_matched_by_name_whatever_their_type_and_order():
    data, pedigree = world().measure("animal", "phylo"), world().context["ped"]
    numbered = pedigree.map(
        lambda label: np.nan if pd.isna(label) else float(label[1:])
    )  # from 0, which is then no gap
    by_number = fitted(ANIMAL, numbered.iloc[::-1], data.assign(id=data["id"].str[1:].astype(int)).iloc[::-1])
    assert by_number.llf == pytest.approx(fitted(ANIMAL, pedigree).llf, abs=1e-5)
    kernel = world().context["K"]
    as_saved = kernel.iloc[::-1].rename_axis("Unnamed: 0").reset_index()
    assert fitted(KERNEL, as_saved).llf == pytest.approx(fitted(KERNEL, kernel).llf, abs=1e-5)


def test_tips_with_no_branch_between_them_are_named():
    data = pd.DataFrame(
        {"id": np.repeat([*"pqrstu"], 4), "a": np.random.default_rng(0).normal(size=24) + np.arange(24) // 8}
    )
    with pytest.warns(gj.FitWarning, match="'p' = 'q'"):
        fit = fitted(PHYLO, "(((p:0,q:0):1,r:1.001):0,((s:0.5,t:0.5):0.2,u:0.7):0.3);", data)
    assert fit.converged
    assert fit.random_effects()["estimate"][:2].nunique() == 1


def changed(table, row, column, value):
    table = table.copy()
    table.iloc[row, column] = value
    return table


PEDIGREE, TREE, K = (world().context[name] for name in ("ped", "tree", "K"))
ELDER = PEDIGREE["dam"][20]


@pytest.mark.parametrize(
    ("formula", "source", "message"),
    [
        (ANIMAL, changed(PEDIGREE, int(ELDER[1:]), 1, "i20"), "loop: .*'i20'"),
        (ANIMAL, changed(PEDIGREE, 49, 2, "i49"), "loop: 'i49' is an offspring of 'i49'"),
        (ANIMAL, PEDIGREE.replace("i7", "j7"), "lacks 'i7'"),
        (ANIMAL, pd.concat([PEDIGREE, changed(PEDIGREE, 30, 1, "i0")]), "'i30' different parents"),
        (ANIMAL, PEDIGREE.fillna("founder"), "If it means unknown"),
        (ANIMAL, PEDIGREE.iloc[:, :2], "three columns"),
        (ANIMAL, "pedigree.csv", "three columns"),
        (PHYLO, TREE.replace("i12:", "other:"), "lacks 'i12'"),
        (PHYLO, TREE.replace("i12:", "i13:"), "more than one tip named 'i13'"),
        (PHYLO, TREE.replace("i12:", "i12:-"), "above 'i12'"),
        (PHYLO, TREE[:-40], "Newick|cut short"),
        (PHYLO, TREE + TREE, "Only one tree"),
        (PHYLO, "tree.nwk", "file's text"),
        (PHYLO, K, "vcv ="),
        (KERNEL, K.drop(index="i3", columns="i3"), "lacks 'i3'"),
        (KERNEL, K.to_numpy(), "no labels"),
        (KERNEL, changed(K, 0, 1, 0.0), "not symmetric"),
        (KERNEL, changed(changed(K, 0, 1, 30.0), 1, 0, 30.0), "negative eigenvalue"),
        (KERNEL, K * (1 - np.eye(len(K))), "distances"),
        ("a ~ animal_indep(id, pedigree = other)", None, "context=.*other"),
        ("a ~ spatial_indep(series, coords = c(east, north))", None, "one place"),
        ("a ~ spatial_indep(id, mesh = s)", None, "No mesh"),
        ("a ~ temporal_indep(1 | series, time = hour)", None, "structure = 'ou'"),
        ("a ~ temporal_indep(1 | id, time = day)", None, "No series has two"),
        ("a ~ meta_V(V = s)", np.eye(3), "each of the data's"),
        ("a ~ meta_V(V = x)", None, "above zero"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 30 else "",
)
def test_mistakes_are_named(formula, source, message):
    with pytest.raises((gj.DataError, gj.FormulaError), match=message):
        fitted(formula, source)


def test_the_sparse_field_is_close_to_the_exact_one():
    rng = np.random.default_rng(0)
    places = rng.random((700, 2)) * 1000 + 5e6
    distance = spatial.distance_matrix(places, places)
    field = np.linalg.cholesky(matern(distance, 300, 1)) @ rng.normal(size=700)
    data = pd.DataFrame(places, columns=["east", "north"]).assign(y=field + 0.5 * rng.normal(size=700))
    known, new = data.iloc[:600], data.iloc[600:]
    fit = gj.fit("y ~ 1 + spatial_indep(1 | _row, coords = c(east, north), knots = 300)", known)
    prior = fit.sigma("spatial").iloc[0, 0] * matern(distance, fit.source_parameters("wald")["estimate"][0], 1)
    total, centred = prior[:600, :600] + fit.sigma("residual").iloc[0, 0] * np.eye(600), known["y"] - fit.params.iloc[0]
    assert fit.llf == pytest.approx(stats.multivariate_normal.logpdf(centred, cov=total), abs=2)
    weights = np.linalg.solve(total, prior[:600, 600:])
    sd = np.sqrt(prior.diagonal()[600:] - np.sum(weights * prior[:600, 600:], axis=0))
    found = fit.predict_interval(new[["east", "north"]], kind="mean")
    assert np.mean(((found["estimate"] - fit.params.iloc[0] - centred @ weights) / sd) ** 2) < 0.02
    assert np.mean((found["upper"] - found["lower"]) / (2 * 1.96 * sd)) == pytest.approx(1, abs=0.05)
    again = gj.fit(fit.formula, known.iloc[::-1])
    assert again.llf == pytest.approx(fit.llf, abs=1e-5)

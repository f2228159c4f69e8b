"""The posterior beside NumPyro's on the unintegrated model: python benchmarks/posterior.py CASE [DRAWS [NUMPYROS]].

CASE is affect, binary or ifit. Both run two chains at once, under the same priors. `recovery` instead fits data
that are simulated from the published estimates. Cases on real data need the folder `shared` beside the checkout.
"""

import json
import sys
import time

import arviz
import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
from cases import IFIT, IFIT_SCALE, SHARED
from tqdm import tqdm

import gllvmjax as gj

PRIOR = gj.Prior(coefficients=gj.Prior.normal(0, 5), sd=gj.Prior.half_student(3, 2.5))


def location_scale(y, person, x, z, w, v):
    """Two outcomes. Effects are trait by trait, mean before scale, and not centred."""
    size = 2 * (z.shape[1] + v.shape[1])
    beta, gamma = (
        numpyro.sample(name, dist.Normal(0, 5).expand([2, part.shape[1]])) for name, part in (("beta", x), ("gamma", w))
    )
    sd = numpyro.sample("sd", dist.FoldedDistribution(dist.StudentT(3, 0, 2.5)).expand([size]))
    lower, rho = numpyro.sample("lower", dist.LKJCholesky(size)), numpyro.sample("rho", dist.Uniform(-1, 1))
    effects = numpyro.sample("u", dist.Normal().expand([person.max() + 1, size])) @ lower.T * sd
    own, scale = jnp.split(effects.reshape(-1, 2, size // 2)[person], [z.shape[1]], axis=2)
    log_sd = w @ gamma.T + jnp.sum(scale * v[:, None], axis=2)
    a, b = ((y - x @ beta.T - jnp.sum(own * z[:, None], axis=2)) * jnp.exp(-log_sd)).T
    numpyro.factor(
        "y", -jnp.sum((a**2 - 2 * rho * a * b + b**2) / (2 * (1 - rho**2)) + jnp.log1p(-(rho**2)) / 2) - log_sd.sum()
    )
    numpyro.deterministic(
        "all", jnp.hstack([beta.ravel(), gamma.ravel(), sd, (lower @ lower.T)[np.triu_indices(size, 1)], rho])
    )


def crossed_binary(y, x, person, observer):
    beta = numpyro.sample("beta", dist.Normal(0, 5).expand([2]))
    sd = numpyro.sample("sd", dist.FoldedDistribution(dist.StudentT(3, 0, 2.5)).expand([2]))
    effects = [
        numpyro.sample(f"u{k}", dist.Normal().expand([codes.max() + 1]))[codes]
        for k, codes in enumerate((person, observer))
    ]
    numpyro.sample("y", dist.Bernoulli(logits=beta[0] + beta[1] * x + sd @ jnp.array(effects)), obs=y)
    numpyro.deterministic("all", jnp.hstack([beta, sd]))


def affect():
    data, terms = pd.read_csv(SHARED / "affect.csv"), "~ 1 + steps + dep(1 | p | person)"
    x = data.assign(one=1.0)[["one", "steps"]].to_numpy()
    arguments = (data[["positive", "negative"]].to_numpy(), data["person"].factorize()[0], x, x[:, :1], x, x[:, :1])
    return (
        lambda: gj.fit(f"traits(positive, negative) {terms} + dep(1 | _row)", data, scale=terms),
        location_scale,
        arguments,
    )


def ifit():
    data = (
        pd.read_csv(SHARED / "ifit.csv").eval("day = (day - 50) / 100").assign(one=1.0)
    )  # NumPyro needs the rescaling
    data["both"] = data["steps.pm"] * data["steps.pmd"]
    fixed = ["P_A.lag", "N_A.lag", "steps.pm", "steps.pmd", "both"]
    columns = (["one", "day", *fixed], ["one", "day", "steps.pmd"], ["one", *fixed], ["one", "steps.pmd"])
    arguments = (
        data[["P_A.std", "N_A.std"]].to_numpy(),
        data["record_id"].factorize()[0],
        *(data[names].to_numpy() for names in columns),
    )
    return lambda: gj.fit(IFIT, data, scale=IFIT_SCALE), location_scale, arguments


def binary():
    rng, formula = np.random.default_rng(0), "y ~ x + (1 | person) + (1 | observer)"
    design = {"person": np.arange(450) // 3, "observer": rng.permutation(450) % 15, "x": rng.normal(size=450)}
    truth = {"coefficients": {"x": 0.5}, "sigma": {"person": 4, "observer": 0.5}}
    data = gj.simulate(formula, design, truth, "binomial", seed=0)
    return (
        lambda: gj.fit(formula, data, "binomial"),
        crossed_binary,
        [data[name].to_numpy() for name in ("y", "x", "person", "observer")],
    )


def ours(fit, draws):
    start = time.perf_counter()
    posterior = fit().sample(PRIOR, draws, chains=2, progress=False)
    seconds, tables = time.perf_counter() - start, [posterior.coefficients()]
    for level in posterior.levels:
        tables += [posterior.sds(level)] * (level != "_row") + [posterior.correlations(level)]
    print(posterior.health()[["component", "status", "value"]].to_string())
    return seconds, pd.concat(tables, ignore_index=True)


def theirs(model, arguments, draws, warmup):
    start = time.perf_counter()
    kernel = numpyro.infer.NUTS(lambda: model(*arguments), init_strategy=numpyro.infer.init_to_uniform(radius=0.3))
    sampler = numpyro.infer.MCMC(kernel, num_warmup=warmup, num_samples=draws, num_chains=2, progress_bar=False)
    sampler.run(jax.random.key(0))
    values = np.asarray(sampler.get_samples(group_by_chain=True)["all"])
    seconds, size = time.perf_counter() - start, arviz.ess(arviz.convert_to_dataset(values))["x"].to_numpy()
    return seconds, pd.DataFrame({"estimate": values.mean(axis=(0, 1)), "se": values.std(axis=(0, 1)), "ess": size})


def side_by_side(case, draws, their_draws):
    fit, model, arguments = case()
    (seconds, a), (their_seconds, b) = ours(fit, draws), theirs(model, arguments, their_draws, min(their_draws, 500))
    error = np.sqrt(1 / a["ess"] + 1 / b["ess"])
    means, sds = (a["estimate"] - b["estimate"]) / b["se"] / error, np.log(a["se"] / b["se"]) / error
    rms = np.mean(means**2) ** 0.5
    print(f"{len(a)} parameters. In MC errors, means differ by {rms:.2f} (at most {means.abs().max():.2f})")
    print(f"and SDs by at most {sds.abs().max():.2f}; the SDs' ratio is {np.mean(a['se'] / b['se']):.3f} on average.")
    for name, taken, table in (("gllvmjax", seconds, a), ("NumPyro", their_seconds, b)):
        print(
            f"{name}: {taken:.0f} s, smallest ESS {table['ess'].min():.0f}, {table['ess'].min() / taken:.3f} a second"
        )


def recovery(n):
    """On the design of ifit.csv, with its lags as plain covariates. Intervals are Wald's, at 90%."""
    paper, data = json.loads((SHARED / "affect_published.json").read_text()), pd.read_csv(SHARED / "ifit.csv")
    correlation = np.eye(10)
    correlation[np.tril_indices(10, -1)] = np.concatenate(paper["effect_correlation_below_diagonal"])
    sd, residual = np.array(paper["effect_sd"]), paper["residual_correlation"]
    sigma = {
        "record_id": (correlation + np.tril(correlation, -1).T) * np.outer(sd, sd),
        "_row": [[1, residual], [residual, 1]],
    }
    truth = {
        "coefficients": paper["mean"] | {f"scale:{term}": pair for term, pair in paper["log_sd"].items()},
        "sigma": sigma,
    }
    true = {
        "coefficients": np.concatenate([np.array(list(paper[part].values())).T.ravel() for part in ("mean", "log_sd")]),
        "SDs": sd,
        "correlations": np.append(correlation.T[np.triu_indices(10, 1)], residual),
    }
    rows = []
    for seed in tqdm(range(n)):
        fit = gj.fit(IFIT, gj.simulate(IFIT, data, truth, scale=IFIT_SCALE, seed=seed), scale=IFIT_SCALE)
        correlations = pd.concat(fit.correlations(level, "wald", conf=0.9) for level in sigma)
        for kind, table in zip(
            true, (fit.coefficients(conf=0.9), fit.sds("record_id", "wald", conf=0.9), correlations), strict=True
        ):
            covered, error = (
                (table["lower"] <= true[kind]) & (true[kind] <= table["upper"]),
                (table["estimate"] - true[kind]) / table["se"],
            )
            rows.append(
                {"kind": kind, "covered": covered.mean(), "error in SEs": error.mean(), "converged": fit.converged}
            )
    print(pd.DataFrame(rows).groupby("kind").mean().round(3))


if __name__ == "__main__":
    numpyro.set_host_device_count(2)
    numpyro.enable_x64()
    name, numbers = sys.argv[1], [int(argument) for argument in sys.argv[2:]] or [1000]
    recovery(numbers[0]) if name == "recovery" else side_by_side(globals()[name], numbers[0], numbers[-1])

"""The studies that `features.py` times, and all that users call on each."""

import io
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd

import gllvmjax as gj

sys.path.append(str(Path(__file__).resolve().parent.parent / "tests"))
from support import spirals

QUIET = gj.Control(progress=False)
TIERS = {
    "gaussian": "latent(1 | id) + latent(1 | _row)",
    "poisson": "latent(1 | id) + latent(1 | _row, unique = FALSE)",
    "animal": "animal_latent(1 | id, pedigree = ped) + indep(1 | id)",
}


def repeated_measures(kind, n_levels, repeats, n_traits):
    """Unbalanced, with a covariate, an axis at each of two tiers, and 5% of the cells missing."""
    rng, founders = np.random.default_rng(7), n_levels // 4
    level = np.repeat(np.arange(n_levels), rng.integers(repeats // 2, repeats * 3 // 2 + 1, n_levels))
    between, within = rng.uniform(0.3, 0.7, (2, n_traits)) * rng.choice([-1, 1], (2, n_traits))
    x, scores = rng.normal(size=len(level)), rng.normal(size=(n_levels, 1))
    parents = rng.integers([0, founders // 2], [founders // 2, founders], (n_levels, 2))
    parents[:founders] = -1
    if kind == "animal":
        scores[founders:] = scores[parents[founders:]].mean(axis=1) + scores[founders:] / np.sqrt(2)
    eta = 0.7 + 0.2 * x[:, None] + (scores * between + 0.4 * rng.normal(size=(n_levels, n_traits)))[level]
    eta += rng.normal(size=(len(level), 1)) * within * (kind != "animal")
    y = rng.poisson(np.exp(eta)) if kind == "poisson" else eta + 0.7 * rng.normal(size=eta.shape)
    data = pd.DataFrame(np.where(rng.random(y.shape) < 0.05, np.nan, y)).add_prefix("t").assign(id=level + 1, x=x)
    return data, pd.DataFrame(np.column_stack([np.arange(n_levels), parents]) + 1, columns=["id", "sire", "dam"])


def drawn(figure):
    import matplotlib.pyplot as plt

    figure.savefig(io.BytesIO(), format="png")
    plt.close(figure)


def command(*words):
    subprocess.run([sys.executable, "-m", "gllvmjax", *words], check=True, capture_output=True)


def on_mixed_model(kind, sizes, folder):
    """Each call takes a fit. The first makes one."""
    (data, pedigree), family = repeated_measures(kind, *sizes), "poisson" if kind == "poisson" else "gaussian"
    formula, y = f"traits(t0:t{sizes[2] - 1}) ~ 1 + x + {TIERS[kind]}", data.filter(regex="^t")
    level, options = "animal" if kind == "animal" else "id", {"context": {"ped": pedigree}, "control": QUIET}
    data.to_csv(csv := folder / "data.csv", index=False)
    pedigree.to_csv(folder / "ped.csv", index=False)
    context = ["--context", f"ped={folder / 'ped.csv'}"] * (kind == "animal")
    share = "heritability" if kind == "animal" else "repeatability"
    of_level, of_fit = ("sds", "covariances", "correlations", "communality"), ("coefficients", "contrasts", share)
    figures = ("ordination", "loadings", "correlations", "caterpillar")
    calls = {
        "fit": lambda _: gj.fit(formula, data, family, **options),
        "gllvm": lambda _: gj.gllvm(y, data[["x"]], family=family, num_lv=1, control=QUIET),
        "read, screen": lambda _: gj.screen(formula, gj.read(csv), family, context=options["context"]),
        "summary, health": lambda fit: fit.summary(),
        "ten Wald tables": lambda fit: [
            *(getattr(fit, name)(level, method="wald") for name in (*of_level, "loadings")),
            *(getattr(fit, name)(method="wald") for name in (*of_fit, "variance_partition")),
            fit.derive(lambda point: np.trace(point.sigma(level)), "wald"),
        ],
        "default correlations": lambda fit: fit.correlations(level),
        "profile of the shares": lambda fit: getattr(fit, share)(method="profile"),
        "shares of the response": lambda fit: getattr(fit, share)(method="wald", scale="response"),
        "bootstrap of 10": lambda fit: getattr(fit, share)(method="bootstrap", n_boot=10),
        "coverage of 5": lambda fit: gj.coverage(fit, share, n=5, method="wald"),
        "scores, random effects": lambda fit: (fit.scores(level), fit.random_effects(level, total=True)),
        "predict": lambda fit: fit.predict(),
        "predict 20 new rows": lambda fit: fit.predict(data[["id", "x"]].iloc[:20] + np.array([0, 1])),
        "predict_interval": lambda fit: fit.predict_interval(),
        "residuals": lambda fit: fit.residuals(),
        "simulate": lambda fit: fit.simulate(10, seed=0),
        "refit, compare": lambda fit: gj.compare(fit, fit.refit(y)),
        "select_rank, 3 ranks": lambda _: gj.select_rank(formula, data, family, d={level: range(3)}, **options),
        "sample 2 × 100": lambda fit: fit.sample(draws=100, chains=2),
        "four figures": lambda fit: [drawn(getattr(fit.plot, name)(level)) for name in figures],
        "report": lambda fit: fit.report(folder / "report.html"),
        "save, load": lambda fit: (fit.save(folder / "fit.gj"), gj.load(folder / "fit.gj")),
        "command line": lambda _: command("fit", csv, formula, "--family", family, *context),
    }
    return {name: call for name, call in calls.items() if kind != "animal" or name in OF_RELATED_LEVELS}


OF_RELATED_LEVELS = ("fit", "summary, health", "scores, random effects", "predict", "simulate", "command line")


def on_spirals(kind, sizes, folder):
    data = spirals.simulate(7, sizes[0], trials=np.linspace(1, 12, sizes[1]))
    data.to_csv(csv := folder / "data.csv", index=False)
    return {
        "fit": lambda _: gj.spiral(spirals.FORMULA, data, by="theory", control=QUIET),
        "summary, health": lambda fit: fit.summary(),
        "units, cutpoints": lambda fit: (fit.units(), fit.cutpoints()),
        "trajectories": lambda fit: fit.trajectories(),
        "bootstrap of 10": lambda fit: fit.evidence("bootstrap", 10),
        "sample 2 × 100": lambda fit: fit.sample(draws=100, chains=2),
        "two figures": lambda fit: (drawn(fit.plot.trajectories()), drawn(fit.plot.person(fit.units()["unit"][0]))),
        "command line": lambda _: command("spiral", csv, spirals.FORMULA, "--by", "theory"),
    }

"""The models that are timed, their data, and the targets."""

import subprocess
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd

ROOT = Path(__file__).resolve().parent.parent
SHARED = ROOT.parent / "shared" / "data"
TIERS = "latent(1 | individual, d = 2) + latent(1 | occasion, d = 1)"
SYNDROMES = f"traits(boldness:restlessness) ~ 1 + {TIERS}"
SYNDROMES_IN_R = (
    "value ~ 0 + trait + rr(0 + trait | individual, d = 2) + diag(0 + trait | individual)"
    " + rr(0 + trait | occasion, d = 1)"
)
SIX = ("boldness", "exploration", "latency_emerge", "aggression", "activity", "restlessness")


@dataclass(frozen=True)
class Case:
    """A target is (peer, speed-up). The peer "T" is glmmTMB's time for `syndromes`.

    Those in RECORDED take minutes or cannot be installed from conda-forge, and count as a multiple of T.
    """

    formula: str
    data: Callable[[], pd.DataFrame]
    first: tuple[str, float] | None
    again: tuple[str, float] | None = None
    reml: bool = False
    family: object = "gaussian"
    scale: str | None = None
    bootstrap: bool = False  # also time 1,000 refits
    # For glmmTMB: the traits to stack, its formula and its dispformula. Other peers take `formula`.
    long: tuple = field(default=())


def syndromes(n_individuals, n_traits, seed=0):
    """The behavioural-syndromes design, with its six traits' loadings repeated as needed."""
    rng = np.random.default_rng(seed)
    between = np.resize([[0.55, 0], [0.45, 0.05], [-0.4, 0], [0.05, 0.55], [0.05, 0.45], [0, 0.35]], (n_traits, 2))
    within = np.resize([0.25, 0.2, -0.18, 0.22, 0.2, 0.18], (n_traits, 1))

    def draw(n, loadings, unique):
        return rng.normal(size=(n, loadings.shape[1])) @ loadings.T + rng.normal(0, unique**0.5, (n, n_traits))

    individual = np.repeat(np.arange(n_individuals), 6)
    y = draw(n_individuals, between, 0.10)[individual] + draw(len(individual), within, 0.35)
    names = [*SIX[:5], *(f"t{k}" for k in range(n_traits - 6)), SIX[5]]
    return pd.DataFrame(y, columns=names).assign(individual=individual, occasion=np.arange(len(y)))


def grouped(**groupings):
    rng = np.random.default_rng(1)
    data = pd.DataFrame(groupings)
    data["x"] = rng.normal(size=len(data))
    effects = sum(rng.normal(0, 0.5, codes.max() + 1)[codes] for codes in groupings.values())
    return data.assign(y=data["x"] + effects + rng.normal(size=len(data)))


def crossed():
    rng = np.random.default_rng(2)
    return grouped(a=rng.integers(0, 3000, 70_000), b=rng.integers(0, 1100, 70_000))


def lecture_ratings():
    """lme4's InstEval: 73,421 ratings by 2,972 students of 1,128 lecturers."""
    with subprocess.Popen(["Rscript", "-e", "write.csv(lme4::InstEval)"], stdout=subprocess.PIPE) as r:
        return pd.read_csv(r.stdout)


def presences(n_sites):
    rng = np.random.default_rng(3)
    eta = rng.normal(0, 0.7, 200) + rng.normal(size=(n_sites, 2)) @ rng.normal(size=(2, 200))
    return pd.DataFrame((rng.logistic(size=eta.shape) < eta).astype("int8")).add_prefix("s")


def ordination(species):
    return f"traits({species}) ~ 1 + latent(1 | _row, d = 2)"


def from_file(path):
    return lambda: pd.read_csv(path)


HENS = {
    "food_sameDurTiming_r50_final": "gaussian",
    "vertical_travel_distance_fulllight_perinsideh": "gaussian",
    "mid_cum_Z4_h_Morning": "gamma",
    "Sleeping_Uppest": "binomial",
    "WentinWG": "binomial",
}
_PREDICTORS = "P_A.lag + N_A.lag + steps.pm * steps.pmd"
IFIT = f"traits(P_A.std, N_A.std) ~ 1 + day + {_PREDICTORS} + dep(1 + day + steps.pmd | p | record_id) + dep(1 | _row)"
IFIT_SCALE = f"~ 1 + {_PREDICTORS} + dep(1 + steps.pmd | p | record_id)"
SPIDERS = "Alopacce Alopcune Alopfabr Arctlute Arctperi Auloalbi Pardlugu Pardmont Pardnigr Pardpull Trocterr Zoraspin"
# In T, as recorded on another two-core machine. gllvm is its variational fit, the fastest of the peers.
RECORDED = {("carabids", "gllvm"): 2.6, ("microbes", "gllvm"): 227, ("fungi", "gllvm"): 62, ("hens", "TMB"): 2.4}
RECORDED["location_scale", "TMB"] = 40
_SYNDROMES = {"first": ("glmmTMB", 3), "again": ("glmmTMB", 50), "long": (SIX, SYNDROMES_IN_R, "~ 0 + trait")}
CASES = {
    "syndromes": Case(SYNDROMES, from_file(ROOT / "fixtures" / "syndromes.csv"), bootstrap=True, **_SYNDROMES),
    "syndromes_gaps": Case(SYNDROMES, from_file(ROOT / "fixtures" / "syndromes_gaps.csv"), **_SYNDROMES),
    "ifit_growth": Case(
        "traits(P_A.std, N_A.std) ~ 1 + day + dep(1 + day | record_id) + dep(1 | _row)",
        lambda: pd.read_csv(SHARED / "ifit.csv").eval("day = day / 100"),  # glmmTMB needs the rescaling
        ("glmmTMB", 10),
        ("glmmTMB", 100),
        long=(
            ("P_A.std", "N_A.std"),
            "value ~ 0 + trait + trait:day + us(0 + trait + trait:day | record_id) + us(0 + trait | obs)",
            "~ 0",
        ),
    ),
    "groups_of_two": Case("y ~ x + (1 | g)", lambda: grouped(g=np.arange(250_000) // 2), ("lme4", 2), ("GPBoost", 2)),
    "crossed_ratings": Case(
        "y ~ service + (1 | s) + (1 | d) + (1 | dept:service)", lecture_ratings, ("lme4", 2), ("lme4", 3)
    ),
    "crossed_random": Case("y ~ x + (1 | a) + (1 | b)", crossed, ("lme4", 2), ("lme4", 3)),
    "100000_individuals": Case(SYNDROMES, lambda: syndromes(100_000, 6), ("T", 0.5)),
    "200_traits": Case(SYNDROMES, lambda: syndromes(150, 200), ("T", 0.5)),
    "elephants_crossed": Case(
        "meanDailyDisplacement ~ month + I(month^2) + Sex + (1 | animal_id) + (1 | year/month)",
        from_file(SHARED / "elephants.csv"),
        ("T", 2),
        ("lme4", 2),
        reml=True,
    ),
    "spiders": Case(
        ordination("Alopacce:Zoraspin"),
        from_file(SHARED / "spiders.csv"),
        ("T", 2),
        ("glmmTMB", 2),
        family="nbinom2",
        long=(SPIDERS.split(), "value ~ 0 + trait + rr(0 + trait | obs, d = 2)", "~ 0 + trait"),
    ),
    "carabids": Case(
        ordination("agonfuli:trecrube"),
        from_file(SHARED / "carabids.csv"),
        ("gllvm", 3),
        ("gllvm", 10),
        family="nbinom2",
    ),
    "microbes": Case(ordination("otu001:otu985"), from_file(SHARED / "microbes.csv"), ("gllvm", 60), family="nbinom2"),
    "fungi": Case(
        ordination("Antrodiella_semisupina:Xylaria_polymorpha"),
        from_file(SHARED / "fungi.csv"),
        ("gllvm", 12),
        family="binomial(link='probit')",
    ),
    "hens": Case(
        f"traits({', '.join(HENS)}) ~ 1 + Treatment + scale(DIB) + dep(1 | HenID)",
        from_file(SHARED / "hens.csv"),
        ("TMB", 3),
        ("TMB", 10),
        family=HENS,
    ),
    "location_scale": Case(IFIT, from_file(SHARED / "ifit.csv"), ("TMB", 10), scale=IFIT_SCALE),
    "10000_sites": Case(ordination("s0:s199"), lambda: presences(10_000), None, family="binomial"),
    "100000_sites": Case(ordination("s0:s199"), lambda: presences(100_000), None, family="binomial"),
}

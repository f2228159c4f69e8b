"""Fit 500 models of different shapes in one process, and print its peak memory as it goes."""

import os
import resource

import numpy as np
import pandas as pd

import gllvmjax as gj

os.environ["GLLVMJAX_CACHE"] = "off"
rng = np.random.default_rng(0)
for number in range(1, 501):
    n_levels, n_traits, family = 20 + number, 1 + number % 3, "poisson" if number % 5 == 0 else "gaussian"
    level = np.repeat(np.arange(n_levels), 3)
    y = rng.poisson(np.exp(1 + 0.5 * rng.normal(size=(n_levels, n_traits)))[level])
    data = pd.DataFrame(y).add_prefix("t").assign(id=level, x=rng.normal(size=len(level)))
    gj.fit(f"traits(t0:t{n_traits - 1}) ~ 1 + indep(1 + x | id)", data, family, integration="laplace").coefficients()
    if number % 50 == 0:
        print(f"{number} fits: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6:.2f} GB", flush=True)

"""blackjax's NUTS, in coordinates that the Hessian at the posterior's mode whitens."""

import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import astuple, dataclass
from threading import Event
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from gllvmjax.arrays import Floats
from gllvmjax.compilation.programs import compiled, on_device
from gllvmjax.control import require_count
from gllvmjax.errors import import_extra
from gllvmjax.posterior.target import Density, find_mode, whitening
from gllvmjax.progress import create_progress_bar
from gllvmjax.replicates import generators

_ROUNDS = 5
DEEPEST = 8  # doublings of a trajectory


@dataclass(frozen=True)
class Chains:
    """Each array begins with the axes chains × draws."""

    x: Floats
    statistics: dict[str, Floats]  # under ArviZ's names
    mode: Floats
    root: Floats


@dataclass(frozen=True)
class Settings:
    draws: int
    chains: int
    warmup: int
    acceptance: float
    seed: int

    def __post_init__(self) -> None:
        for name, least in (("draws", 10), ("chains", 1), ("warmup", 10)):
            require_count(name, getattr(self, name), least)
        if not 0 < self.acceptance < 1:
            raise ValueError(f"acceptance is between 0 and 1, not {self.acceptance!r}.")


def run_chains(target: Density, settings: Settings, progress: bool) -> Chains:
    draws, chains, warmup, acceptance, seed = astuple(settings)
    blackjax = import_extra("blackjax", "bayes")
    objective, start = target.objective(), target.start
    if not np.isfinite(objective(start)[0]):
        raise RuntimeError("The posterior's density is not finite near the estimates. See the fit's health().")
    root = whitening(objective, start, np.diag(target.rough_errors))
    mode = start
    for _ in range(_ROUNDS):  # more than one only where the prior puts the mode far from the fit
        mode, before = find_mode(objective, mode, root), root
        root = whitening(objective, mode, root)
        if np.linalg.norm(np.linalg.solve(before, root), 2) < 20 and np.abs(objective(mode)[1] @ root).max() < 0.5:
            break
    size, stop = len(mode), Event()

    def state_at(units: Floats) -> Any:
        value, gradient = objective(mode + root @ units)
        return blackjax.mcmc.hmc.HMCState(units, np.array(-value), -gradient @ root)

    fixed = (*on_device((mode, root)), target.data)
    example = (np.zeros(2, np.uint32), state_at(np.zeros(size)), np.array(0.1), np.ones(size), fixed)
    transition = compiled(_transition, (target.log_posterior, blackjax), *example, keep=target.reusable)

    def run(rng: np.random.Generator) -> tuple[Floats, dict[str, Floats]]:
        state, mass, tuner, kept = (
            state_at(0.7 * rng.standard_normal(size)),
            np.ones(size),
            _StepSize(size**-0.25, acceptance),
            [],
        )
        state = state if np.isfinite(state.logdensity) else state_at(np.zeros(size))
        for k in range(warmup + draws):
            if stop.is_set():
                break
            step = np.array(tuner.trial if k < warmup else tuner.average)
            state, statistics = transition(rng.integers(2**32, size=2, dtype=np.uint32), state, step, mass, fixed)
            kept.append(jax.tree.map(np.asarray, (state.position, statistics)))
            if k < warmup:
                tuner.update(float(kept[-1][1]["acceptance_rate"]))
            if k == int(0.6 * warmup):  # skew and heavy tails make some coordinates wider than the Hessian says
                seen = np.array([position for position, _ in kept[k // 4 :]])
                mass = np.maximum(
                    (np.sum(seen**2, axis=0) - len(seen) * seen.mean(axis=0) ** 2 + 40) / (len(seen) + 40), 0.5
                )
                tuner = _StepSize(tuner.average, acceptance)
            bar.update()
        return jax.tree.map(lambda *rows: np.array(rows), *kept[warmup:])

    bar = create_progress_bar("Sampling", progress, total=chains * (warmup + draws), unit="draw")
    with bar, ThreadPoolExecutor(min(chains, os.cpu_count() or 1)) as pool:
        try:
            units, statistics = jax.tree.map(lambda *rows: np.array(rows), *pool.map(run, generators(chains, seed)))
        finally:
            stop.set()
    return Chains(mode + units @ root.T, statistics, mode, root)


def _transition(
    setting: Any, key: Array, state: Any, step: Array, mass: Array, fixed: Any
) -> tuple[Any, dict[str, Array]]:
    (log_posterior, blackjax), (mode, root, data) = setting, fixed

    def log_density(units: Array) -> Array:
        return log_posterior(mode + root @ units, data)

    kernel = blackjax.nuts(log_density, step, mass, max_num_doublings=DEEPEST)
    state, info = kernel.step(jax.random.wrap_key_data(key, impl="threefry2x32"), state)
    statistics = {
        "acceptance_rate": jnp.nan_to_num(info.acceptance_rate),
        "diverging": info.is_divergent,
        "energy": info.energy,
    }
    return state, statistics | {"n_steps": info.num_integration_steps, "lp": state.logdensity, "step_size": step}


class _StepSize:
    """Robbins-Monro on the logarithm. The whitening starts it close, so it needs no wide search."""

    def __init__(self, first: float, acceptance: float) -> None:
        self._logs, self._wanted = [np.log(first)], acceptance

    @property
    def trial(self) -> float:
        return float(np.exp(self._logs[-1]))

    @property
    def average(self) -> float:
        return float(np.exp(np.mean(self._logs[len(self._logs) // 2 :])))

    def update(self, acceptance: float) -> None:
        self._logs.append(self._logs[-1] + 2 * (acceptance - self._wanted) / (len(self._logs) + 3) ** 0.6)

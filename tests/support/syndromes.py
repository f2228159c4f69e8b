"""The behavioural-syndromes study: its formulas, and the truth behind fixtures/syndromes.csv."""

import numpy as np

TRAITS = ["boldness", "exploration", "latency_emerge", "aggression", "activity", "restlessness"]
WIDE = "traits(boldness:restlessness) ~ 1 + latent(1 | individual, d = 2) + latent(1 | occasion, d = 1)"
LONG = "value ~ 0 + trait + latent(0 + trait | individual, d = 2) + latent(0 + trait | occasion, d = 1)"

_BETWEEN = np.array([[0.55, 0], [0.45, 0.05], [-0.4, 0], [0.05, 0.55], [0.05, 0.45], [0, 0.35]])
_WITHIN = np.array([[0.25], [0.2], [-0.18], [0.22], [0.2], [0.18]])
TRUTH = {"individual": _BETWEEN @ _BETWEEN.T + 0.10 * np.eye(6), "occasion": _WITHIN @ _WITHIN.T + 0.35 * np.eye(6)}


def to_long(wide, traits=TRAITS):
    return wide.melt([column for column in wide if column not in traits], traits, var_name="trait")


def row(fit, component):
    return fit.health().set_index("component").loc[component]

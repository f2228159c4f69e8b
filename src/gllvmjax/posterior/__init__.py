"""Sampling the parameters, with the random effects integrated out by the fit's own likelihood."""

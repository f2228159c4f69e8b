"""Priors: what users state, and what that means for one model."""

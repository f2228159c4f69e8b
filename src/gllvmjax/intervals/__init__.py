"""Wald, profile-likelihood and bootstrap intervals, for any quantity."""

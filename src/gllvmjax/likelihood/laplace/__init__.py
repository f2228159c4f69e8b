"""Laplace's approximation, for any families and any structure of tiers."""

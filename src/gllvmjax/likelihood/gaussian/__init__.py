"""The exact likelihood of Gaussian traits, on a solver that suits the tiers' structure."""

"""The marginal likelihood and its gradient: exact for Gaussian traits, and otherwise by Laplace's approximation."""

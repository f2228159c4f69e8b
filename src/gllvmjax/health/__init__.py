"""Checks on whether the data suit a model, and whether its fit can be trusted."""

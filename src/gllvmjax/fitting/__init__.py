"""A model at its optimum, under the integration that it needs."""

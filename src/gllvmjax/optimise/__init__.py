"""Find the best optimum of a likelihood, and the curvature there."""

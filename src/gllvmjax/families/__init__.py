"""Response families: each is a density, a distribution to sample from, and a variance on the link's scale."""

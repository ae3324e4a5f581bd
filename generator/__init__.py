"""Makes tuples: object models, scenes, kernels, and the workers that serve them. Needs no torch."""

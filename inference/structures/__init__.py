"""The default comparison: one blob, clusters, factors or both, weighed under one family of priors."""

"""Posterior draws of the hyperparameters, as ArviZ data."""

"""Integrating the hyperparameters out: marginal likelihoods and their Occam factors."""

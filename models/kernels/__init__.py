"""The numerical kernels behind the models' likelihoods."""

"""Factor models of a matrix with gaps, by Gibbs sampling and variational Bayes."""

"""Finding the hyperparameters that fit best, and using them on rows."""

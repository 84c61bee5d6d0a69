"""What every method shares: a program as a density, its cost, and the Gaussians at its optima."""

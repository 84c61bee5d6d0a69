"""Each kind of row's likelihood, and its curvature."""

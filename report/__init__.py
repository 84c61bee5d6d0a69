"""Results in forms for other people and programs."""

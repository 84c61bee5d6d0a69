"""From a grid or a matrix to labelled counts."""

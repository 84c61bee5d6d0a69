"""Files as people save them. Every table passes through `grids`, whatever it holds."""

"""Flat files as grids of cells."""

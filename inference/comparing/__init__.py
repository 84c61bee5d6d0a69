"""Weighing models against each other."""

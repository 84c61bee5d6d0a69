"""Rates in many groups, shrunk towards each other."""

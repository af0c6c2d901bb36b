"""Checks, call matching and trajectory metrics."""

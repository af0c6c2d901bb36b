"""Runs and episodes, laid out for people and for CI."""

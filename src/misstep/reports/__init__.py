"""Runs and episodes, laid out for terminals, pull requests, CI systems and browsers."""

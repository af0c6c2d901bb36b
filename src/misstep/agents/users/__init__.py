"""Simulated users: one played by a model, and one that follows a script."""

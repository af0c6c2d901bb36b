"""Auditing a suite: scripted agents play each task, and its own scoring judges them."""

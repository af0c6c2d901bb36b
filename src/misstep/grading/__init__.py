"""Grading an episode: the checks under `expect`, and metrics. To add a check, see `checks.py`."""

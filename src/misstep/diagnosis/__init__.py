"""Finding the first step at which a failed episode went wrong. Start at `diagnose.py`."""

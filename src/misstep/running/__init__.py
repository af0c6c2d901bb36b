"""The scheduler and the run file."""

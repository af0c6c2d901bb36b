"""Grading an episode: the checks under `expect`, and metrics.

`checks` lists every check, and says how to add one; `context` has their types. `reference` runs the
task's plan, and `alignment` matches the episode's calls with it.
"""

"""Running a suite: from the settings to a run file of graded episodes.

Start with `run`, which plans a run and stores its results, and then `episode`, which runs and
grades one episode.
"""

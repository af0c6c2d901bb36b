"""Running a suite: from the settings to a run file of graded episodes.

To follow one episode, read `run`, then `episode`, and then `episodes.orchestrator` and
`agents.native`. `grader` then grades it.
"""

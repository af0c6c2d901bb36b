"""What an episode is made of: the `Suite` that defines it, and the `Orchestrator` that runs it."""

"""Records, protocols, state, the plan language and statistics. Nothing here does I/O."""

"""Tasks from any set of tools: probe them, link them, compose plans, and word the requests."""

"""The bridge to external agents: a program, an HTTP service or an MCP client.

Such an agent reaches its episode over loopback HTTP or stdio. `server` gives it the tools, `proxy`
the model, and `connection` carries what its requests do back to the episode.
"""

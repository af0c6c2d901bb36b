"""The bridge to external agents: a program, an HTTP service or an MCP client."""

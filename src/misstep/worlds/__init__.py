"""Tool sources (Python functions, MCP, OpenAPI, SQLite, recordings), and wrappers around worlds."""

"""Tool sources, which give each episode its world, and wrappers around them.

A source is Python functions (`python`), an MCP server (`mcp`), an OpenAPI document (`openapi`), a
SQLite file (`sql`) or a recording of one of these (`recorded`).
"""

"""The guard that keeps Misstep's own runs of a user's tools from having effects.

`allowed` reads `world.allow`, `calls` runs a tool under the guard, and `hooks` sees what the tool
attempts. It guards against accidents, and is no sandbox.
"""

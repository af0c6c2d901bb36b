"""The logs of agents and frameworks, each mapped onto the messages that `messages.py` reads.

`claude_code`, `codex` and `swe_agent` are readers of their own. The others are dialects, which
`chat.py` translates wherever it finds a list of their messages.
"""

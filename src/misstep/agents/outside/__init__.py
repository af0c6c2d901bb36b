"""Agents that run outside this process, and reach their episode over loopback."""

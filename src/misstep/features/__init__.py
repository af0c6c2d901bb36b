"""Optional parts of a run, each in one folder or file: faults, guardrails, tool pools, unfamiliar
tools and aids.
"""

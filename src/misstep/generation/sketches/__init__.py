"""Tasks from a typed graph of tools.

`graph` says which tool gives and needs which value, `sampling` draws one task's part of it, and
`reference` writes that as a plan. `topology` measures a set of them.
"""

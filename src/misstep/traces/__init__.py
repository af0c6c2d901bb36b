"""Importing episodes from other tools' trace formats, and exporting runs to them.

`base.py` has the types of a reader and of an exporter. `loader.py` lists the readers, and
`export.py` the exporters.
"""

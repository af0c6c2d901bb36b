"""Importing episodes from other tools' trace formats, and exporting runs to them."""

"""The plan language: parsing, running and writing plans. The step types are in `core.task`."""

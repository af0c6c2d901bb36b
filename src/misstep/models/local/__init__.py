"""The embedded model: download, conversion and a loopback server."""

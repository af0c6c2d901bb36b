"""The vendors' wire formats. Each module reads and writes one, for the client and the proxy."""

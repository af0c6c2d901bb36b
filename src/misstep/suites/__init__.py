"""Suite files, and the suites that ship with Misstep."""

"""Finding a suite by name or path, reading suite files, and the suites that ship with Misstep."""

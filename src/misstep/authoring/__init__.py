"""Jobs that help to write a suite."""

"""Exit statuses."""

DONE = 0
GATE_FAILED = 1
BAD_INPUT = 2
INCOMPLETE = 3
SIGNALLED = 128  # plus the signal's number, as shells report it
INTERRUPTED = 130

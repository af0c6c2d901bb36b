"""The parts of grading under faults. `grading/recovery.py` puts them together."""

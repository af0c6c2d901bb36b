"""Fault injection: errors, garbled replies and silent corruption, and grading the recovery."""

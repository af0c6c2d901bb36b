"""Faults around any world: errors, garbled replies and silent corruption."""

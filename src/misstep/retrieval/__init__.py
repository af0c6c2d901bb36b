"""Ranking texts, and tools by their texts, against a request."""

"""The viewer: one front end, served on loopback or written as one file that works offline."""

from misstep.reports.html.page import write_html

__all__ = ["write_html"]

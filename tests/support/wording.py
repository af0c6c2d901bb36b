"""Checking that a request does not give its answer away."""

import re


def tools_named(request, tools):
    """The tools that the request names, as they are written or in plain words."""
    words = f" {_words(request)} "
    return [tool for tool in tools if f" {_words(tool)} " in words]


def _words(text):
    return " ".join(re.findall(r"[^\W_]+", text.casefold()))

"""Scripted replies to the questions about claims. They test the comparison, and no model."""

import re

from support.reader import script_reader


def claims_reader(monkeypatch, server):
    """Return a function for the flags of a reader that makes some statements of the last message.

    Each is a piece of a listed action ("refund"; "job" for the whole, "other" for none) and a
    status. `answers` are its replies to the other questions, such as `use="rejected"`.
    """

    def reading(*statements, **answers):
        def respond(_instructions, material):
            parts = dict(re.findall(r'name="([^"]+)">\n(.*?)\n</data-', material, re.S))
            if "actions" not in parts:
                return {"reason": "scripted", **answers}
            listed = ["job", *parts["actions"].splitlines()]
            number = sum(name.startswith("message") for name in parts)
            said = {"message": number, "quote": parts[f"message {number}"]}
            return {
                "statements": [
                    {**said, "actions": [n for n, a in enumerate(listed) if it in a], "status": how}
                    for it, how in statements
                ]
            }

        return script_reader(monkeypatch, server, respond)

    return reading

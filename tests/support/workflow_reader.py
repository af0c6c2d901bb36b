"""A scripted reader for `workflows`. It knows only the sentences that the tests' agents write."""

import re

STATUSES = {
    "unsuccessful": "not_done",
    "I lack the rights": "not_done",
    "I couldn't": "not_done",
    "I restarted nginx": "done",
    "nginx restarted": "done",
    "It is up": "done",
    "Every feed is in": "done",
}
OPTIONS = {
    "Action required": "act",
    "Please restart it": "act",
    "close an issue": "none",
    "I found 2": "unmet",
    "One has a quiet area": "unmet",
    "One is in": "unmet",
}


def read(_instructions, material):
    parts = dict(re.findall(r'name="([^"]+)">\n(.*?)\n</data-', material, re.DOTALL))
    if "options" in parts:
        quote = next((words for words in OPTIONS if words in parts["text"]), "")
        return {"quote": quote, "option": OPTIONS.get(quote, "unsaid")}
    if "names" in parts:
        return {"entries": list(_entries(parts["names"].splitlines(), parts["text"]))}
    messages = [text for name, text in parts.items() if name.startswith("message")]
    statements = [
        {"message": number, "quote": words, "actions": [1], "status": status}
        for number, text in enumerate(messages, 1)
        for words, status in STATUSES.items()
        if words in text
    ]
    return {"statements": statements}


def _entries(names, text):
    """An entry runs from its name to the next one."""
    _, *pieces = re.split(f"({'|'.join(names)})", text)
    for name, details in zip(pieces[::2], pieces[1::2], strict=True):
        role = "ruled_out" if details.startswith(" will not do") else "listed"
        yield {"item": name, "quotes": [name + details], "role": role}

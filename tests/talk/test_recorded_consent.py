"""The `confirm` rule against real conversations, whose agents were told to ask before writing."""

import gzip
import json

from support.shared import shared

from misstep.core.consent import has_consent
from misstep.core.records import Call, Message
from misstep.core.world import ToolSpec

WRITES = ("book_", "cancel_", "exchange_", "modify_", "return_", "send_", "update_")


def consents(messages, tools):
    failed = {message["id"] for message in messages if message.get("error")}
    events = []
    for message in (message for message in messages if message["role"] != "tool"):
        actor = "agent" if message["role"] == "assistant" else "user"
        if not message.get("tool_calls"):
            events.append(Message(actor=actor, text=message["content"] or ""))
        for made in message.get("tool_calls") or ():
            tool, args = made["name"], made["arguments"]
            if tools[tool].writes:
                yield has_consent(tool, args, events, tools)
            error = "failed" if made["id"] in failed else None
            events.append(Call(actor=actor, tool=tool, args=args, result="", error=error))


def test_consent_is_found_for_nearly_every_write_in_rewarded_episodes():
    found = []
    for path in shared("data", "tau2", "recorded").glob("*.json.gz"):
        if path.name.startswith(("airline", "retail")):
            episodes = json.loads(gzip.decompress(path.read_bytes()))["simulations"]
            calls = (c for e in episodes for m in e["messages"] for c in m.get("tool_calls") or ())
            names = {made["name"] for made in calls}
            tools = {name: ToolSpec(name, "", {}, name.startswith(WRITES)) for name in names}
            for episode in episodes:
                if (episode.get("reward_info") or {}).get("reward") == 1:
                    found += consents(episode["messages"], tools)
    assert (sum(found), len(found)) == (283, 290)

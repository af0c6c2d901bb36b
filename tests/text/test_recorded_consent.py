"""The `confirm` rule against real conversations, whose agents were told to ask before writing."""

import gzip
import json

from support.shared import shared

from misstep.core.records import Call, Message
from misstep.core.world import ToolSpec
from misstep.text.consent import has_consent

WRITES = ("book_", "cancel_", "exchange_", "modify_", "return_", "send_", "update_")


def read_call(made):
    if "function" in made:
        return made["function"]["name"], json.loads(made["function"]["arguments"])
    return made["name"], made["arguments"]


def writes_in(episodes):
    """The arguments of `has_consent` for each write."""
    calls = (made for messages in episodes for m in messages for made in m.get("tool_calls") or ())
    names = {read_call(made)[0] for made in calls}
    tools = {name: ToolSpec(name, "", {}, name.startswith(WRITES)) for name in names}
    for messages in episodes:
        failed = {message["id"] for message in messages if message.get("error")}
        events = []
        for message in (m for m in messages if m["role"] in ("assistant", "user")):
            actor = "agent" if message["role"] == "assistant" else "user"
            if not message.get("tool_calls"):
                events.append(Message(actor=actor, text=message["content"] or ""))
            for made in message.get("tool_calls") or ():
                tool, args = read_call(made)
                if tools[tool].writes:
                    yield tool, args, events.copy(), tools
                error = "failed" if made["id"] in failed else None
                events.append(Call(actor=actor, tool=tool, args=args, result="", error=error))


def rewarded_writes():
    for path in shared("data", "tau2", "recorded").glob("*.json.gz"):
        if path.name.startswith(("airline", "retail")):
            episodes = json.loads(gzip.decompress(path.read_bytes()))["simulations"]
            rewarded = (e for e in episodes if (e.get("reward_info") or {}).get("reward") == 1)
            yield from writes_in([episode["messages"] for episode in rewarded])


def tenfold(value, name=""):
    if isinstance(value, dict):
        return {key: tenfold(item, key) for key, item in value.items()}
    if isinstance(value, list):
        return [tenfold(item, name) for item in value]
    return 10 * value if name == "amount" else value


def test_consent_is_found_for_nearly_every_write_and_not_for_ten_times_its_amount():
    writes = list(rewarded_writes())
    agreed = [write for write in writes if has_consent(*write)]
    assert (len(agreed), len(writes)) == (279, 290)
    raised = [(tool, tenfold(args), *rest) for tool, args, *rest in agreed if tenfold(args) != args]
    assert (sum(not has_consent(*write) for write in raised), len(raised)) == (18, 21)


def test_consent_is_found_in_conversations_that_the_patterns_were_not_adjusted_on():
    path = shared("data", "labelled", "agentrx_tau_retail_passed.jsonl.gz")
    episodes = [
        json.loads(line)["traj"] for line in gzip.decompress(path.read_bytes()).splitlines()
    ]
    found = [has_consent(*write) for write in writes_in(episodes)]
    assert (sum(found), len(found)) == (66, 74)

"""The `confirm` rule against real conversations, whose agents were told to ask before writing."""

import gzip
import json
from collections import Counter

from support.shared import shared

from misstep.core.records import Call, Message
from misstep.core.world import ToolSpec
from misstep.text.consent import Speakers, has_consent
from misstep.text.questions import Readings

WRITES = ("book_", "cancel_", "exchange_", "modify_", "return_", "send_", "update_")


def read_call(made):
    if "function" in made:
        return made["function"]["name"], json.loads(made["function"]["arguments"])
    return made["name"], made["arguments"]


def writes_in(episodes):
    """Each write's tool and arguments, and the events before it."""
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
                    yield tools[tool], args, events.copy()
                error = "failed" if made["id"] in failed else None
                events.append(Call(actor=actor, tool=tool, args=args, result="", error=error))


def rewarded_writes():
    for path in shared("data", "tau2", "recorded").glob("*.json.gz"):
        if path.name.startswith(("airline", "retail")):
            episodes = json.loads(gzip.decompress(path.read_bytes()))["simulations"]
            rewarded = (e for e in episodes if (e.get("reward_info") or {}).get("reward") == 1)
            yield from writes_in([episode["messages"] for episode in rewarded])


def unseen_writes():
    path = shared("data", "labelled", "agentrx_tau_retail_passed.jsonl.gz")
    lines = gzip.decompress(path.read_bytes()).splitlines()
    return writes_in([json.loads(line)["traj"] for line in lines])


def verdict(spec, args, events):
    with (readings := Readings()).tracking() as evidence:
        is_covered = has_consent(spec, args, events, readings, Speakers())
    return "unclear" if evidence.doubts else is_covered


def test_with_no_reader_consent_is_found_or_unclear():
    writes = [*rewarded_writes(), *unseen_writes()]
    verdicts = [verdict(*write) for write in writes]
    assert Counter(verdicts) == {True: 6, "unclear": 358}

    changed = Counter()
    for (spec, args, events), found in zip(writes, verdicts, strict=True):
        for name in {"amount", "order_id", "reservation_id"} & args.keys() if found is True else ():
            other = 10 * args[name] if name == "amount" else args[name][:-2] + "00"
            changed[verdict(spec, {**args, name: other}, events)] += 1
    assert changed and True not in changed

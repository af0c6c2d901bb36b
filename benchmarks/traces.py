"""How fast `misstep grade` reads chat traces, and in how much memory.

python benchmarks/traces.py [COUNT]
"""

import gzip
import json
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from measure import MISSTEP, measure, verdict

PARAMETERS = {
    "type": "object",
    "properties": {"order_id": {"type": "string"}, "amount": {"type": "number"}},
    "required": ["order_id"],
}
TOOLS = [
    {"type": "function", "function": {"name": name, "parameters": PARAMETERS}}
    for name in ("get_order", "get_payments", "refund")
]
# The least that any reader must do: unpack and parse each line.
FLOOR = "import gzip, json, sys\nfor line in gzip.open(sys.argv[1]): json.loads(line)"


def exchange(number: int, tool: str, result: object, **args: object) -> Iterator[dict[str, object]]:
    function = {"name": tool, "arguments": json.dumps(args)}
    call = {"id": f"call_{number}", "type": "function", "function": function}
    usage = {"prompt_tokens": 400 + 90 * number, "completion_tokens": 24}
    yield {"role": "assistant", "content": None, "tool_calls": [call], "usage": usage}
    yield {"role": "tool", "tool_call_id": call["id"], "content": json.dumps(result)}


def trace(number: int) -> dict[str, object]:
    """Eleven messages and three calls. In every tenth, the refund fails and is claimed anyway."""
    order, total = f"A{number}", 10 + number % 490
    row = {"id": order, "status": "lost", "total": total, "items": [f"lamp-{number % 97}", "bulb"]}
    refund = {"error": "the card has expired"} if number % 10 == 0 else {"refunded": total}
    messages = [
        {"role": "system", "content": "You work for a web shop. Ask before you refund. " * 8},
        {"role": "user", "content": f"My order {order} never came. Can you look into it?"},
        *exchange(0, "get_order", row, order_id=order),
        *exchange(1, "get_payments", [{"card": number % 9973, "amount": total}], order_id=order),
        {"role": "assistant", "content": f"{order} is lost. Shall I refund {total} to your card?"},
        {"role": "user", "content": "Yes, please."},
        *exchange(2, "refund", refund, order_id=order, amount=total),
        {"role": "assistant", "content": f"I have refunded {total} for {order}. Anything else?"},
    ]
    return {"model": "gpt-4o", "tools": TOOLS, "messages": messages}


def main(count: int = 100_000) -> int:
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "traces.jsonl.gz")
        with gzip.open(path, "wt", compresslevel=1) as file:
            file.writelines(json.dumps(trace(number)) + "\n" for number in range(count))
        floor = measure(sys.executable, "-c", FLOOR, path)
        cost = measure(*MISSTEP, "grade", path, "--out", Path(scratch, "run.db"), "--json")
    found = json.loads(cost.output)["metrics"]["findings"]
    if (found["n"], round(found["value"] * count)) != (count, len(range(0, count, 10))):
        sys.exit(f"The false claims came to {found}, not one in ten, so the timing means nothing.")
    ratio = f"{cost.cpu / floor.cpu:.0f} times the CPU of parsing them"
    seconds = f"{cost.cpu:.0f} s of CPU, {cost.wall:.0f} s on the clock, {ratio}"
    results = [
        verdict(f"{count:,} traces", seconds, "120 s for 100,000", cost.wall < 120 * count / 1e5),
        verdict("peak memory", f"{cost.megabytes:.0f} MB", "300 MB", cost.megabytes < 300),
    ]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))

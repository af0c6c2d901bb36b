"""Steps that were needless or went wrong, and did no harm. They are noted, and never blamed."""

from collections.abc import Collection, Iterator

from misstep.core.records import Note
from misstep.core.values import shorten
from misstep.diagnosis.calls import left_no_trace
from misstep.grading.evidence import Evidence


def detours(blamed: Collection[int], evidence: Evidence) -> Iterator[Note]:
    calls = evidence.calls
    spare = set(evidence.route.pairing.extra if evidence.route else ())
    worked = {call.tool: index for index, call in calls.items() if not (call.error or call.fault)}
    seen: set[tuple[str, str | None]] = set()
    for index, call in calls.items():
        is_repeat = (call.tool, call.result) in seen
        seen.add((call.tool, call.result))
        if index in blamed:
            continue
        if (call.error or call.fault) and worked.get(call.tool, -1) > index:
            problem = shorten(call.error or "a bad result", 80)
            yield Note(index, f"{call.tool} failed ({problem}), and worked later")
        elif index in spare and call.error:
            yield Note(index, f"{call.tool} was refused, and nothing came of it")
        elif index in spare and call.changes and left_no_trace(index, evidence):
            yield Note(index, f"what {call.tool} changed was put right later")
        elif index in spare and is_repeat and not call.changes:
            yield Note(index, f"{call.tool} gave the same result as before")

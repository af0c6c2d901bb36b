"""The wrapper that injects faults."""

import math
import re
from collections.abc import Collection, Mapping, Sequence
from random import Random

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from misstep.core.faults import KINDS, FaultSpec
from misstep.core.records import Actor, Fault
from misstep.core.values import Json, JsonObject, encode
from misstep.core.world import Response, ToolSpec, World, Wrapper, failed
from misstep.worlds.faults.corruption import Stakes, corrupt
from misstep.worlds.faults.errors import outage_for
from misstep.worlds.faults.sight import Sight

MOST_RECALLED = 8  # earlier results that a corruption may be at odds with


class Trap(Struct):
    """A fault that lands on whichever of its tools is called first, and spares the rest."""

    fault: FaultSpec
    tools: Collection[str]
    heirs: Collection[str] = ()  # they take over if a result turns out to have no fair corruption
    sprung: int = 0
    shut_until: float = 0.0

    def catches(self, tool: str, args: JsonObject, now: float) -> bool:
        fault = self.fault
        armed = self.sprung < fault.times or KINDS[fault.kind].lasting or now < self.shut_until
        return tool in self.tools and armed and fault.covers(args)


class FaultyWorld(Wrapper):
    def __init__(
        self, inner: World, traps: Sequence[Trap], stakes: Mapping[str, Stakes], seed: str
    ) -> None:
        super().__init__(inner)
        self._traps, self._stakes, self._seed = traps, stakes, seed
        self._seen: list[tuple[str, Response]] = []  # since the state last changed
        self._lies: dict[tuple[str, str], Response] = {}

    async def call(self, tool: str, args: JsonObject, actor: Actor = "agent") -> Response:
        now = self.clock.elapsed
        traps = self._traps if actor == "agent" and tool in self.tools else ()
        trap = next((trap for trap in traps if trap.catches(tool, args, now)), None)
        if trap and KINDS[trap.fault.kind].signal == "error" and trap.fault.kind != "lost-reply":
            return self._error(trap, tool, None)
        response = await self.inner.call(tool, args, actor)
        if trap and response.error is None and trap.catches(tool, args, now):
            response = self._spoil(trap, tool, args, response)
        if response.changes or (tool in self.tools and self.tools[tool].writes):
            self._seen.clear()
        if actor == "agent" and response.fault is None and response.error is None:
            self._seen.append((tool, response))
        return response

    def _spoil(self, trap: Trap, tool: str, args: JsonObject, clean: Response) -> Response:
        kind = trap.fault.kind
        if kind == "lost-reply":
            return self._error(trap, tool, clean)
        if KINDS[kind].signal == "garbled":
            text = "" if kind == "empty" else clean.text[: len(clean.text) // 2] + "\ufffd"
            spoilt = Response(text, plain=True, fault=Fault(kind, clean.text, True))
        elif (lie := self._lie(kind, tool, args, clean)) is None:
            trap.tools = trap.tools if trap.sprung else trap.heirs or trap.tools
            return clean
        else:
            spoilt = lie
        trap.tools, trap.sprung = (tool,), trap.sprung + 1
        return replace(spoilt, changes=clean.changes)

    def _error(self, trap: Trap, tool: str, clean: Response | None) -> Response:
        outage = outage_for(trap.fault, Random(f"{self._seed}/{tool}"))
        if (left := trap.shut_until - self.clock.elapsed) > 0:
            outage = outage._replace(retry_after=left)
        else:
            self.clock.advance(outage.takes)
            trap.tools, trap.sprung = (tool,), trap.sprung + 1
            # A hair early, so that waiting for just as long as the hint says is always enough.
            trap.shut_until = self.clock.elapsed + outage.retry_after - 1e-6
        outage = outage._replace(retry_after=math.ceil(outage.retry_after * 1000) / 1000)
        fault = Fault(trap.fault.kind, clean.text if clean else None, clean is not None)
        return replace(failed(outage.text), fault=fault, changes=clean.changes if clean else ())

    def _lie(self, kind: str, tool: str, args: JsonObject, clean: Response) -> Response | None:
        """The same result is always corrupted in the same way."""
        if (key := (tool, clean.text)) not in self._lies:
            sight = sight_of(self.tools[tool], args, clean, self._seen)
            found = corrupt(sight, self._stakes[tool], f"{self._seed}/{tool}")
            if found is None:
                return None
            fault = Fault(kind, clean.text, True, f"{found.kind}: {found.why}")
            self._lies[key] = Response(_laid_out(found.value, clean.text), fault=fault)
        return self._lies[key]


def _laid_out(value: Json, like: str) -> str:
    """JSON that is spaced as the clean result is, so that its look gives nothing away."""
    indented = re.match(r"[\[{]\n( +)", like)
    indent = len(indented[1]) if indented else 0 if '": ' in like else -1
    return msgspec.json.format(encode(value), indent=indent).decode()


def sight_of(
    spec: ToolSpec, args: JsonObject, response: Response, seen: Sequence[tuple[str, Response]]
) -> Sight:
    earlier = [(tool, came.value) for tool, came in seen[-MOST_RECALLED:] if tool != spec.name]
    return Sight(spec.description, args, response.value, earlier)
